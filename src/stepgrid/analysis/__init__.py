"""From numbers to findings: plain functions of a Dataset, or of the table from `open_items`.

Those of a Dataset are also methods of `ds.dynamics`. Nothing here imports torch.
"""

from stepgrid.analysis import _accessor  # It registers ds.dynamics.
from stepgrid.analysis._inputs import check_metric, share
from stepgrid.analysis._table import table
from stepgrid.analysis.comparing import (
    compare_results,
    decision_accuracy,
    paired_comparison,
    plot_differences,
    seed_item_bootstrap,
    variance_components,
)
from stepgrid.analysis.curves import (
    Level,
    breakpoints,
    decline,
    emergence,
    errors_against_chance,
    group,
    monotonicity,
    noise,
    outlier_runs,
    seed_spread,
    signal_to_noise,
    twins,
)
from stepgrid.analysis.items import (
    acquisition_agreement,
    age_of_acquisition,
    forgetting_events,
    item_agreement,
    learned_at,
)
from stepgrid.analysis.judging import Finding, Findings, TaskFinding, Verdict, findings
from stepgrid.analysis.plots import plot
from stepgrid.analysis.report import render
from stepgrid.analysis.scaling import scaling_law

__all__ = [
    "Finding",
    "Findings",
    "TaskFinding",
    "Verdict",
    "acquisition_agreement",
    "age_of_acquisition",
    "breakpoints",
    "decision_accuracy",
    "decline",
    "emergence",
    "findings",
    "forgetting_events",
    "group",
    "item_agreement",
    "learned_at",
    "monotonicity",
    "noise",
    "outlier_runs",
    "paired_comparison",
    "plot",
    "plot_differences",
    "scaling_law",
    "seed_item_bootstrap",
    "seed_spread",
    "signal_to_noise",
    "table",
    "twins",
    "variance_components",
]
