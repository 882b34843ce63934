"""Statistics of learning curves."""

from stepgrid.analysis.curves._breakpoints import breakpoints
from stepgrid.analysis.curves._grouping import group
from stepgrid.analysis.curves._runs import outlier_runs, seed_spread, twins
from stepgrid.analysis.curves._shapes import Level, decline, emergence, monotonicity, noise, signal_to_noise
