"""Starting a Dask cluster, sending it jobs, and dealing with its faulty workers."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.sweep.cluster._local_cluster import local_cluster, visible_gpus

if TYPE_CHECKING:
    from stepgrid.sweep.cluster._executor import ClusterExecutor

__getattr__ = lazy_exports(__name__)
