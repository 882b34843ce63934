"""Running a grid of checkpoints through tasks.

    grid and tasks -> plan -> jobs -> executor -> [fetch, load, run] -> cell results -> sinks

An `Evaluator` makes plans and a `Session` carries them out. `evaluate`, `watch` and `locate` are three loops
over those two. Start reading at `_evaluate.py`.
"""

from stepgrid.sweep._bag import to_bag
from stepgrid.sweep._cluster import local_cluster, visible_gpus
from stepgrid.sweep._download import cache_datasets, download, download_sizes
from stepgrid.sweep._evaluate import Sweep, evaluate
from stepgrid.sweep._locate import Search, locate
from stepgrid.sweep._settings import SETTING_NAMES, TASK_SETTING_NAMES, Settings
from stepgrid.sweep._status import status
from stepgrid.sweep.planning import Labelled, Plan
from stepgrid.sweep.watch import Watch, watch
