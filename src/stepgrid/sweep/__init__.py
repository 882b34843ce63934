"""Running a grid of checkpoints through tasks: the plan, the executors, each worker's locks and the sinks.

    grid and tasks -> plan -> jobs -> executor -> [fetch, load, run] -> cell results -> sinks

An `Evaluator` makes plans and a `Session` carries them out. `_sweep.py`, `_watch.py` and `_locate.py` are
three loops over those two. The first is the place to start reading.
"""

from stepgrid.sweep._bag import to_bag
from stepgrid.sweep._cluster import local_cluster, visible_gpus
from stepgrid.sweep._download import cache_datasets, download, download_sizes
from stepgrid.sweep._evaluate import evaluate
from stepgrid.sweep._locate import Search, locate
from stepgrid.sweep._plan import Plan
from stepgrid.sweep._settings import SETTING_NAMES, TASK_SETTING_NAMES, Settings
from stepgrid.sweep._sweep import Sweep
from stepgrid.sweep._tasks import Labelled
from stepgrid.sweep._watch import Watch, watch

__all__ = [
    "SETTING_NAMES",
    "TASK_SETTING_NAMES",
    "Labelled",
    "Plan",
    "Search",
    "Settings",
    "Sweep",
    "Watch",
    "cache_datasets",
    "download",
    "download_sizes",
    "evaluate",
    "local_cluster",
    "locate",
    "to_bag",
    "visible_gpus",
    "watch",
]
