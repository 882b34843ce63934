"""From numbers to findings: plain functions of a Dataset, or of the table from `open_items`.

Those of a Dataset are also methods of `ds.dynamics`. Nothing here imports torch.
"""

from stepgrid.analysis import _accessor  # noqa: F401 (registers ds.dynamics)
from stepgrid.analysis._acquisition import age_of_acquisition
from stepgrid.analysis._breakpoints import breakpoints
from stepgrid.analysis._curves import decline, emergence, monotonicity, noise, signal_to_noise
from stepgrid.analysis._grouping import group
from stepgrid.analysis._items import (
    forgetting_events,
    item_agreement,
    learned_at,
    paired_comparison,
    seed_item_bootstrap,
)
from stepgrid.analysis._plots import plot
from stepgrid.analysis._runs import outlier_runs, seed_spread, twins
from stepgrid.analysis._scaling import scaling_law
from stepgrid.analysis._table import table
from stepgrid.analysis._token_acquisition import acquisition_agreement

__all__ = [
    "acquisition_agreement",
    "age_of_acquisition",
    "breakpoints",
    "decline",
    "emergence",
    "forgetting_events",
    "group",
    "item_agreement",
    "learned_at",
    "monotonicity",
    "noise",
    "outlier_runs",
    "paired_comparison",
    "plot",
    "scaling_law",
    "seed_item_bootstrap",
    "seed_spread",
    "signal_to_noise",
    "table",
    "twins",
]
