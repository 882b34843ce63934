"""Public suites of training checkpoints, as rows of data."""

from stepgrid.suites._table import (
    MULTIBERTS_STEPS,
    PYTHIA_STEPS,
    SUITES,
    Labels,
    Run,
    Series,
    is_a_shared_start,
)
