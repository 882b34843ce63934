"""Telling which records are of one cell, and which tasks are of one group."""

import json
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from stepgrid.results.private_api import CELL, IMPORTED


def cell_index(records: pd.DataFrame, also: Sequence[str] = ()) -> pd.MultiIndex:
    """A cell's import and its computed result count as two cells."""
    return pd.MultiIndex.from_frame(records[[*CELL, *also]].assign(imported=records["key"] == IMPORTED))


def members_of(records: pd.DataFrame) -> dict[str, set[str]]:
    """All that each task has ever combined, by their labels."""
    members: dict[str, set[str]] = defaultdict(set)
    for task, about in records[["task", "about"]].drop_duplicates().itertuples(index=False):
        members[task] |= set(json.loads(about or "{}").get("members", ()))
    return dict(members)
