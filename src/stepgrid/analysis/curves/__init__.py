"""Statistics of learning curves."""

from stepgrid.analysis.curves._breakpoints import breakpoints
from stepgrid.analysis.curves._grouping import group, mean_of_tasks
from stepgrid.analysis.curves._runs import outlier_runs, seed_spread, twins
from stepgrid.analysis.curves._shapes import (
    CLEAR_GAIN,
    Level,
    decline,
    emergence,
    errors_against_chance,
    monotonicity,
    noise,
    signal_to_noise,
)
from stepgrid.analysis.curves._weights import counts_of
