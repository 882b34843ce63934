"""Opening a store as a Dataset, as a table of items, or as arrays."""

from stepgrid.store.reading._consistency import (
    folders_under_one_label,
    warn_about_mixed_cells,
    warn_about_mixed_folders,
    warn_about_mixed_runs,
)
from stepgrid.store.reading._open_arrays import arrays_by_task, open_arrays
from stepgrid.store.reading._open_items import item_text_behind, items_behind, open_items
from stepgrid.store.reading._open_results import open_results, shown_cells
from stepgrid.store.reading._selection import hyperparameters_among, select_rows, usual_shots
