"""From a grid, tasks and a store to the cells that are left to compute."""

from stepgrid.sweep.planning._abandoned import abandon, abandoned_versions, is_replaced, overtaken_steps
from stepgrid.sweep.planning._entries import Labelled, PreparedTasks, prepare
from stepgrid.sweep.planning._evaluator import Evaluator
from stepgrid.sweep.planning._order import Bundle, bundles_of, job_for, parents_of
from stepgrid.sweep.planning._plan import Plan
from stepgrid.sweep.planning._reasons import (
    EARLIER_FAULT,
    OTHER_DEFINITION,
    OTHER_WEIGHTS,
    Changes,
    Reason,
    first_cause,
    why_left,
)
from stepgrid.sweep.planning._refusals import check_compatibility
from stepgrid.sweep.planning._stored import of_same_tasks
from stepgrid.sweep.planning._transform_checks import check_transforms
