"""Public suites of training checkpoints, as rows of data."""

from stepgrid.suites._starts import Labels, Run, is_a_shared_start
from stepgrid.suites._table import MULTIBERTS_STEPS, PYTHIA_STEPS, SUITES, Series

__all__ = ["MULTIBERTS_STEPS", "PYTHIA_STEPS", "SUITES", "Labels", "Run", "Series", "is_a_shared_start"]
