"""Which records are of one cell, which tasks are of one group, and what made each cell."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from stepgrid.results import CELL, DIMENSIONS, IMPORTED
from stepgrid.store._store import Store
from stepgrid.store.reading import shown_cells
from stepgrid.users_code import names_read

_OF_THE_CELL = ["status", "source", "version", "reference", "host", "device", "software"]
_OF_THE_CALL = ["started", "user", "folder", "command", "call", "options"]


def cell_index(records: pd.DataFrame, also: Sequence[str] = ()) -> pd.MultiIndex:
    """A cell's import and its computed result count as two cells."""
    return pd.MultiIndex.from_frame(records[[*CELL, *also]].assign(imported=records["key"] == IMPORTED))


def members_of(records: pd.DataFrame) -> dict[str, set[str]]:
    """All that each task has ever combined, by their labels."""
    members: dict[str, set[str]] = defaultdict(set)
    for task, about in records[["task", "about"]].drop_duplicates().itertuples(index=False):
        members[task] |= set(json.loads(about or "{}").get("members", ()))
    return dict(members)


def provenance(dir: str | os.PathLike[str], **selectors: Any) -> pd.DataFrame:
    """A row for each cell, with what made it. Selectors are those of `open_results`.

    The checkpoint's `source` and `version` and the `host`, `device` and `software` are the cell's own. The
    time `started`, the `user`, `folder`, `command`, `call` and `options` are those of its sweep, and `code`
    has the file, digest and git commit of each of the user's functions and classes that the task ran.
    `reads` names the files and environment variables that those read. Format 1 recorded no sweeps.
    """
    store = Store(dir, must_exist=True)
    cells = shown_cells(store, selectors, without=["harness"]).sort_values(DIMENSIONS)
    by_number = store.calls()
    calls = [by_number.get(number, {}) for number in cells["sweep"].tolist()]
    table = cells[[*DIMENSIONS, *_OF_THE_CELL]].reset_index(drop=True)
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    return table.assign(
        **{name: [call.get(name) for call in calls] for name in _OF_THE_CALL},
        reads=[[name for _, name in names_read(record)] for record in cells["reads"].tolist()],
        code=[
            call.get("code", {}).get(label, {})
            for call, label in zip(calls, cells["stored_as"].tolist(), strict=True)
        ],
    )
