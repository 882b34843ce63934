"""Measures that are ready to run: preparing and keying one, running it on a checkpoint, and grading it."""

from stepgrid.tasks._grading_process import GradingProcess
from stepgrid.tasks._head_ablation import with_heads_ablated
from stepgrid.tasks._keys import definition_of, files_of
from stepgrid.tasks._running import Ungraded, check_task, combine_task, run_task
from stepgrid.tasks._shared_work import SharedWork, shared_work
from stepgrid.tasks._task import Function, Reference, Task, prepare_tasks
from stepgrid.tasks._transforms import PreparedTransforms, transformed
