"""Statistics of single items."""

from stepgrid.analysis.items._acquisition import acquisition_agreement, age_of_acquisition
from stepgrid.analysis.items._items import forgetting_events, item_agreement, learned_at
from stepgrid.analysis.items._matrices import Columns, GroupedRows, Key, as_dask
