"""Is A better than B? Seeds and items are both random samples, and an answer must hold for others of each."""

from stepgrid.analysis.comparing._answers import paired_comparison
from stepgrid.analysis.comparing._decisions import decision_accuracy
from stepgrid.analysis.comparing._plot import plot_differences
from stepgrid.analysis.comparing._stored import compare_results, compare_with_leaders
from stepgrid.analysis.comparing._variance import seed_item_bootstrap, variance_components
