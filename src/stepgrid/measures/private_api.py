"""What this package offers to the rest of stepgrid. None of it is public, and any of it may change."""

from stepgrid.measures._choice_metrics import AnswerKey, choice_means, list_column, pooled
from stepgrid.measures._encoding import ItemError
from stepgrid.measures._fingerprint import Fingerprint
from stepgrid.measures._function import Function
from stepgrid.measures._installed import installed_releases, is_library
from stepgrid.measures._loaded_checkpoint import context_too_long
from stepgrid.measures._options import Options
from stepgrid.measures._plan_cache import PlanCache
from stepgrid.measures._running import combine_task, run_task
from stepgrid.measures._shared_model import SharedModel
from stepgrid.measures._task import Reference, Task, prepare_tasks
from stepgrid.measures._users_code import UsersCode
from stepgrid.measures.stimuli import pairs_or_choices

__all__ = [
    "AnswerKey",
    "Fingerprint",
    "Function",
    "ItemError",
    "Options",
    "PlanCache",
    "Reference",
    "SharedModel",
    "Task",
    "UsersCode",
    "choice_means",
    "combine_task",
    "context_too_long",
    "installed_releases",
    "is_library",
    "list_column",
    "pairs_or_choices",
    "pooled",
    "prepare_tasks",
    "run_task",
]
