"""Evaluate a grid of training checkpoints on Dask, and get one labelled xarray Dataset.

The public API is the names below and those of `stepgrid.measures`, `.analysis` and `.recipes`.
Importing it loads neither torch, transformers nor lm-eval.
"""

from importlib import metadata as _metadata

from stepgrid import analysis, measures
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
from stepgrid.results._harness_files import read_harness
from stepgrid.results._plain import to_dataset
from stepgrid.results._reading import open_items, open_results
from stepgrid.sweep._bag import to_bag
from stepgrid.sweep._cluster import local_cluster
from stepgrid.sweep._evaluate import evaluate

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
    "local_cluster",
    "measures",
    "open_items",
    "open_results",
    "read_harness",
    "suite",
    "to_bag",
    "to_dataset",
]
