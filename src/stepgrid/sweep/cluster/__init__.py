"""Sending jobs to a Dask cluster, and dealing with its faulty workers."""

from stepgrid.sweep.cluster._cluster_classes import (
    RestoringNanny,
    adapted,
    restore_environment,
    save_environment,
)
from stepgrid.sweep.cluster._executor import ClusterExecutor
