"""Erasing what dropped cells leave behind in files that they shared, and in the tree of samples."""

from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepgrid.errors import StorageError
from stepgrid.results import replaced
from stepgrid.store._outputs import paths_of, remove_samples
from stepgrid.store._store import Store

_COLUMNS = {"items": "file", "samples": "samples_file"}  # In which a record names its file of each kind.


def erase_dropped_rows(store: Store, records: pd.DataFrame, paths: Collection[str]) -> None:
    """Write each of these files again, if it has rows that none of the store's `records` refers to.

    The new records come before the old ones go, so a kill leaves at worst two copies of a result.
    """
    moved, replaced_paths = records, []
    for kind, column in _COLUMNS.items():
        own_paths = paths_of(kind, records)
        is_wanted = own_paths.isin(list(paths))
        new_names = {}
        for path, tasks in records["stored_as"][is_wanted].groupby(own_paths[is_wanted], observed=True):
            name = str(path).partition("/")[2]
            if new_name := _without_other_tasks(store, kind, name, tasks.unique().tolist()):
                new_names[name] = new_name
                replaced_paths.append(str(path))
        names = [new_names.get(name, name) for name in moved[column].cat.categories]
        moved = moved.assign(**{column: replaced(moved[column], is_wanted, names)})
    if not replaced_paths:
        return
    has_moved = pd.concat([paths_of(kind, records).isin(replaced_paths) for kind in _COLUMNS], axis=1)
    store.adopt(moved[has_moved.any(axis=1)])
    store.drop(records[has_moved.any(axis=1)])
    for path in replaced_paths:
        store.files.remove(path)


def _without_other_tasks(store: Store, kind: str, name: str, tasks: list[str]) -> str | None:
    """The name of the new file. None if there are no other tasks, or if the file is damaged."""
    try:
        table = store.outputs.table(kind, name)
    except StorageError:
        return None
    kept = table.filter(pc.is_in(table["task"], pa.array(tasks)))
    return store.outputs.write_in_place_of(kind, name, kept) if len(kept) < len(table) else None


def erase_exported_samples(store: Store, dropped: pd.DataFrame) -> None:
    """Call it while the store still has them."""
    if len(with_samples := dropped[dropped["n_samples"] > 0]):
        labels = {*with_samples["task"].unique(), *with_samples["stored_as"].unique()}  # It may be renamed.
        remove_samples(store.folder, labels, store.load(with_samples, samples=True))
