"""The parts of the store that housekeeping works with."""

from stepgrid.results._edits import Rename
from stepgrid.results._files import ROOT, SET_ASIDE, checksum_in
from stepgrid.results._item_text import TEXT
from stepgrid.results._mixing import warn_about_mixed_cells, warn_about_mixed_runs
from stepgrid.results._names import BEFORE_ALL, CELL, IMPORTED
from stepgrid.results._outputs import KINDS, parse_output, paths_of
from stepgrid.results._reading import shown_cells
from stepgrid.results._selection import hyperparameters_among, select_rows
from stepgrid.results._standing import is_outdated
from stepgrid.results._tree import remove_samples

__all__ = [
    "BEFORE_ALL",
    "CELL",
    "IMPORTED",
    "KINDS",
    "ROOT",
    "SET_ASIDE",
    "TEXT",
    "Rename",
    "checksum_in",
    "hyperparameters_among",
    "is_outdated",
    "parse_output",
    "paths_of",
    "remove_samples",
    "select_rows",
    "shown_cells",
    "warn_about_mixed_cells",
    "warn_about_mixed_runs",
]
