"""Evaluate a grid of training checkpoints on Dask, and get one labelled xarray Dataset.

The public API is the names below and those of `stepgrid.measures`, `.transforms`, `.analysis`, `.store` and
`.recipes`. Importing it loads neither torch, transformers nor lm-eval.
"""

from importlib import metadata as _metadata

from stepgrid import analysis, measures, store, transforms
from stepgrid.checkpoints import (
    Checkpoint,
    Checkpoints,
    HubCheckpoints,
    LocalCheckpoints,
    MultiBERTCheckpoints,
    PythiaCheckpoints,
    audit,
    suite,
)
from stepgrid.errors import StepgridError, StepgridWarning
from stepgrid.interop import import_logs, read_harness
from stepgrid.results import to_dataset
from stepgrid.store import open_arrays, open_items, open_results
from stepgrid.sweep import evaluate, local_cluster, locate, status, to_bag, watch

__version__ = _metadata.version("stepgrid")

__all__ = [
    "Checkpoint",
    "Checkpoints",
    "HubCheckpoints",
    "LocalCheckpoints",
    "MultiBERTCheckpoints",
    "PythiaCheckpoints",
    "StepgridError",
    "StepgridWarning",
    "analysis",
    "audit",
    "evaluate",
    "import_logs",
    "local_cluster",
    "locate",
    "measures",
    "open_arrays",
    "open_items",
    "open_results",
    "read_harness",
    "status",
    "store",
    "suite",
    "to_bag",
    "to_dataset",
    "transforms",
    "watch",
]
