"""Which records are of one cell, which tasks are of one group, and what made each cell."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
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

    The task's `definition` is the call that made it, `settings` are those that took effect, and `inputs` has
    the digest of each file that it was made from. `loading` has any `model_key` and `config`.
    """
    store = Store(dir, must_exist=True)
    cells = shown_cells(store, selectors, without=["harness"]).sort_values(DIMENSIONS)
    by_number = store.calls()
    calls = [by_number.get(number, {}) for number in cells["sweep"].tolist()]
    parts = list(zip(cells["stored_as"].tolist(), cells["version"].tolist(), strict=True))
    made_from = [
        call.get("made_from", {}).get(label, {}) for call, (label, _) in zip(calls, parts, strict=True)
    ]
    table = cells[[*DIMENSIONS, *_OF_THE_CELL]].reset_index(drop=True)
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    return table.assign(
        **{name: [call.get(name) for call in calls] for name in _OF_THE_CALL},
        reads=[[name for _, name in names_read(record)] for record in cells["reads"].tolist()],
        code=[_of_its_parts(call.get("code", {}), *cell) for call, cell in zip(calls, parts, strict=True)],
        definition=[made.get("definition") for made in made_from],
        settings=[json.loads(about or "{}").get("settings", {}) for about in cells["about"].tolist()],
        inputs=[{each["file"]: each["digest"] for each in made.get("inputs", ())} for made in made_from],
        loading=[
            {
                part.partition("-")[0]: value
                for part, value in call.get("loading", {}).items()
                if part in version
            }
            for call, (_, version) in zip(calls, parts, strict=True)
        ],
    )


def _of_its_parts(code: Mapping[str, Mapping[str, Any]], label: str, version: str) -> dict[str, Any]:
    """A cell's version names its transforms and its loader as the call does."""
    names = [
        name
        for name in code
        if name == label or (name.startswith(("transform-", "load-")) and name in version)
    ]
    return {name: described for part in names for name, described in code[part].items()}
