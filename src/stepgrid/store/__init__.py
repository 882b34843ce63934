"""Housekeeping for a results folder. All of it is safe beside a running sweep, and under a kill."""

from stepgrid.store._checking import check, compact
from stepgrid.store._dropping import drop
from stepgrid.store._merging import merge
from stepgrid.store._provenance import provenance
from stepgrid.store._renaming import rename

__all__ = ["check", "compact", "drop", "merge", "provenance", "rename"]
