"""Running a grid of checkpoints through tasks: the plan, the executors, each worker's runtime and the sinks.

    grid and tasks -> plan -> jobs -> executor -> [fetch, load, run] -> cell results -> sinks

An `Evaluator` makes plans and a `Session` carries them out. `_sweep.py`, `_watch.py` and `_locate.py` are
three loops over those two. The first is the place to start reading.
"""

from stepgrid.sweep._bag import to_bag
from stepgrid.sweep._cluster import local_cluster
from stepgrid.sweep._download import cache_datasets, download, download_sizes
from stepgrid.sweep._evaluate import evaluate
from stepgrid.sweep._plan import Plan
from stepgrid.sweep._sweep import Sweep
from stepgrid.sweep._tasks import Labelled

__all__ = [
    "Labelled",
    "Plan",
    "Sweep",
    "cache_datasets",
    "download",
    "download_sizes",
    "evaluate",
    "local_cluster",
    "to_bag",
]
