"""Public suites of training checkpoints, as rows of data."""

from stepgrid.suites._starts import is_a_shared_start
from stepgrid.suites._table import MULTIBERTS_STEPS, PYTHIA_STEPS, SUITES, Series

__all__ = ["MULTIBERTS_STEPS", "PYTHIA_STEPS", "SUITES", "Series", "is_a_shared_start"]
