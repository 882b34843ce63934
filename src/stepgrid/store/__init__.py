"""A results folder: its files, which record of a cell is current, and housekeeping. It needs no torch.

The names in `__all__` are public. They are safe beside a running sweep, and under a kill.
"""

from stepgrid.store._calls import AnnouncedCheckpoint, describe_call, pending_records
from stepgrid.store._current_records import current_records
from stepgrid.store._files import ROOT
from stepgrid.store._folder import Folder
from stepgrid.store._outputs import safe_file_name, samples_content, samples_file_name
from stepgrid.store._store import Store, is_store, stores_under
from stepgrid.store.housekeeping import check, compact, drop, merge, provenance, rename
from stepgrid.store.migrations import KEY_LAYOUTS, may_be_wrong, may_read, needs_correction
from stepgrid.store.reading import (
    arrays_by_task,
    folders_under_one_label,
    item_text_behind,
    items_behind,
    open_arrays,
    open_items,
    open_results,
    shown_cells,
    usual_shots,
    warn_about_mixed_folders,
)

__all__ = ["check", "compact", "drop", "merge", "provenance", "rename"]
