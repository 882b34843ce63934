"""Statistics of single items."""

from stepgrid.analysis.items._acquisition import acquisition_agreement, age_of_acquisition
from stepgrid.analysis.items._items import (
    forgetting_events,
    item_agreement,
    learned_at,
    paired_comparison,
    seed_item_bootstrap,
)
