"""What this package offers to the rest of stepgrid. None of it is public, and any of it may change."""

from stepgrid.measures._choice_metrics import AnswerKey, choice_means, list_column, pooled
from stepgrid.measures._corrections import CheckpointTraits, needs_correction
from stepgrid.measures._encoding import ItemError
from stepgrid.measures._function import Function
from stepgrid.measures._grading_process import GradingProcess
from stepgrid.measures._item_text import item_text
from stepgrid.measures._keys import files_of
from stepgrid.measures._loaded_checkpoint import context_too_long
from stepgrid.measures._options import TEXT_SETTINGS, Options
from stepgrid.measures._reading_together import read_together, readers_of_one_text
from stepgrid.measures._running import Ungraded, check_task, combine_task, run_task
from stepgrid.measures._task import Reference, Task, prepare_tasks
from stepgrid.measures._together import bundles_of, score_together
from stepgrid.measures.stimuli import pairs_or_choices

__all__ = [
    "TEXT_SETTINGS",
    "AnswerKey",
    "CheckpointTraits",
    "Function",
    "GradingProcess",
    "ItemError",
    "Options",
    "Reference",
    "Task",
    "Ungraded",
    "bundles_of",
    "check_task",
    "choice_means",
    "combine_task",
    "context_too_long",
    "files_of",
    "item_text",
    "list_column",
    "needs_correction",
    "pairs_or_choices",
    "pooled",
    "prepare_tasks",
    "read_together",
    "readers_of_one_text",
    "run_task",
    "score_together",
]
