"""Telling which records are of one cell."""

from collections.abc import Sequence

import pandas as pd

from stepgrid.results.private_api import CELL, IMPORTED


def cell_index(records: pd.DataFrame, also: Sequence[str] = ()) -> pd.MultiIndex:
    """A cell's import and its computed result count as two cells."""
    return pd.MultiIndex.from_frame(records[[*CELL, *also]].assign(imported=records["key"] == IMPORTED))
