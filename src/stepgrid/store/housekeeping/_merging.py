"""Adding one store's records to another's.

Clocks on different machines cannot say which of two results is meant to stand. So all that comes in is put
before all that is there, and wherever that hides a result, the cell is reported.
"""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from stepgrid._support import as_list, counted, listing, warn
from stepgrid.errors import InputError
from stepgrid.results import BEFORE_ALL, DIMENSIONS, checkpoint_name, from_frame, to_frame
from stepgrid.store._calls import describe_call
from stepgrid.store._current_records import current_records
from stepgrid.store._files import checksum_in
from stepgrid.store._item_text import ItemTexts
from stepgrid.store._outputs import parse_output
from stepgrid.store._store import Store
from stepgrid.store.housekeeping._cells import cell_index
from stepgrid.store.housekeeping._checking import files_named_by
from stepgrid.store.housekeeping._erasing import erase_dropped_rows
from stepgrid.store.reading import select_rows, warn_about_mixed_cells, warn_about_mixed_runs

Location = str | os.PathLike[str]

_WHAT_DIFFERS = {"key": "task definition", "version": "weights", "reference": "reference"}
_ROUNDING = 1e-4  # Two machines' numbers for one cell may differ by this share.


def merge(sources: Location | Sequence[Location], into: Location) -> pd.DataFrame:
    """Add other stores' results to one, with their items, samples and arrays. The sources are only read.

    Where two disagree on a cell, what `into` has goes on being shown. The other result is stored too, and
    is reused by a sweep whose task and weights match it. Merging the same again adds nothing.

    Returns:
        A row for each conflict: the cell's labels, the store whose result is `hidden`, and what `differs`.
    """
    stores = [Store(source, must_exist=True) for source in as_list("sources", sources)]
    target = Store(into)
    if not stores or target.folder.address in (store.folder.address for store in stores):
        raise InputError("Give one or more stores to merge, other than the one that they go into.")
    conflicts = pd.concat([_merge_one(store, Store(into)) for store in stores], ignore_index=True)
    if len(conflicts):
        examples = (f"{row.task} at {checkpoint_name(row)} ({row.differs})" for row in conflicts.itertuples())
        warn(
            f"The stores disagree on {counted(len(conflicts), 'cell')}: {listing(examples, 3)}. Both results "
            f"are kept. To show the other, drop the cell from {target.folder.name} and merge again. Where "
            "the weights differ, drop all of that checkpoint's cells."
        )
    return conflicts


def _merge_one(source: Store, target: Store) -> pd.DataFrame:
    theirs, ours = source.records(), target.records()
    same_record = ["key", "status", "time"]
    is_new = ~cell_index(theirs, same_record).isin(cell_index(ours, same_record))
    new = theirs[is_new].assign(order=_before(theirs["order"][is_new], ours["order"]))
    # A file that the target has lost is copied again.
    outputs = files_named_by(new) | (files_named_by(theirs) & files_named_by(ours))
    _copy_files(source, target, outputs | _new_item_text(source, target, theirs))
    our_calls = target.calls()
    for call in (call for number, call in source.calls().items() if number not in our_calls):
        target.record_call(call)
    if len(new):
        target.record_call(describe_call(f"merge({source.folder.name!r})"))
        target.adopt(new)
        erase_dropped_rows(target, target.records(), files_named_by(new))

    records = to_frame([from_frame(ours), from_frame(new)])
    merged = current_records(records)
    if len(merged):
        labelled = select_rows(merged, {}, target.folder.name)
        warn_about_mixed_cells(labelled)
        warn_about_mixed_runs(labelled, records)
    return pd.concat(
        [_hidden(records, merged, store.folder.name) for store, records in [(source, theirs), (target, ours)]]
    )


def _new_item_text(source: Store, target: Store, records: pd.DataFrame) -> set[str]:
    theirs, ours = (ItemTexts(store.files).latest(records["key"].unique()) for store in (source, target))
    return {path for task, path in theirs.items() if task not in ours}


def _before(incoming: pd.Series, present: pd.Series) -> np.ndarray:
    """Places in the same order as `incoming`, but before all that is present."""
    first = min(0, np.min(present[present != BEFORE_ALL].to_numpy(), initial=0))
    distinct, ranks = np.unique(incoming, return_inverse=True)
    return np.where(incoming == BEFORE_ALL, BEFORE_ALL, first - len(distinct) + ranks)


def _copy_files(source: Store, target: Store, paths: set[str]) -> None:
    """Each file's name is its own, so one that the target has already is the same."""
    for path in sorted(paths - set(target.files.paths())):
        try:
            content = source.files.read(path, partial(_checked_content, path))
        except FileNotFoundError:
            continue  # Its cell is merged without it, and a sweep that wants the file computes it again.
        if content is not None:
            target.files.write_as(path, content)
    source.files.warn_about_faults()


def _checked_content(path: str, content: bytes) -> bytes:
    if not checksum_in(path):
        parse_output(path.partition("/")[0], content)
    return content


def _hidden(records: pd.DataFrame, merged: pd.DataFrame, store_name: str) -> pd.DataFrame:
    """The results that one store showed, and that the merged store does not."""
    before = current_records(records)
    before = before[before["status"] == "done"]
    places = cell_index(merged).get_indexer(cell_index(before)) if len(before) else np.empty(0, int)
    before, after = before[places >= 0], merged.iloc[places[places >= 0]]
    rivals = np.flatnonzero(
        (before["time"].to_numpy() != after["time"].to_numpy()) | (after["status"] != "done")
    )
    columns = [*_WHAT_DIFFERS, "metrics"]
    pairs = zip(
        *(from_frame(rows.iloc[rivals], columns).to_pylist() for rows in (before, after)), strict=True
    )
    differences = pd.Series([_difference(*pair) for pair in pairs], before.index[rivals], dtype=str)
    differences = differences[differences != ""]
    labelled = select_rows(before, {}, store_name) if len(differences) else before
    labels = labelled.loc[differences.index, DIMENSIONS].astype(
        dict.fromkeys(["family", "size", "task"], str)
    )
    return labels.assign(hidden=store_name, differs=differences)


def _difference(one: dict, other: dict) -> str:
    if differing := [what for name, what in _WHAT_DIFFERS.items() if one[name] != other[name]]:
        return differing[0]
    metrics, others = (dict(record["metrics"] or ()) for record in (one, other))
    agree = metrics.keys() == others.keys() and all(
        np.isclose(value, others[name], rtol=_ROUNDING, equal_nan=True) for name, value in metrics.items()
    )
    return "" if agree else "numbers"
