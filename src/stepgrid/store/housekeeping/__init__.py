"""Checking, compacting, merging, dropping and renaming."""

from stepgrid.store.housekeeping._cells import provenance
from stepgrid.store.housekeeping._checking import check, compact
from stepgrid.store.housekeeping._dropping import drop
from stepgrid.store.housekeeping._merging import merge
from stepgrid.store.housekeeping._renaming import rename
