"""Removing cells from a store."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from stepgrid._support import as_list, counted, flag, listing, named_steps, one_of, printable
from stepgrid.errors import InputError
from stepgrid.labels import run_name
from stepgrid.results import CHECKPOINT, DIMENSIONS, RUN, are_among
from stepgrid.store._current_records import current_records, is_outdated
from stepgrid.store._item_text import ItemTexts
from stepgrid.store._store import Store
from stepgrid.store.housekeeping._cells import cell_index, members_of
from stepgrid.store.housekeeping._checking import files_named_by
from stepgrid.store.housekeeping._erasing import erase_dropped_rows, erase_exported_samples
from stepgrid.store.reading import hyperparameters_among, select_rows

_STATUSES = ["done", "failed", "pending"]
_TASKS_SHOWN = 30


def drop(
    dir: str | os.PathLike[str],
    *,
    status: str | Sequence[str] | None = None,
    yes: bool = False,
    **selectors: Any,
) -> pd.DataFrame:
    """Remove cells for good, with their items, text, samples and arrays. It shows what they are, and asks.

    Their samples in lm-checkpoints' tree go too.

    Args:
        dir: The results folder.
        status: Only cells that are "failed", "pending" or "done". Where just a failure or a pending cell
            is dropped, an earlier result that it stood in front of is shown again. So are results for
            a checkpoint's earlier weights, once all that was of its later weights is dropped.
        yes: Go ahead without showing or asking.
        **selectors: As in `open_results`. A group takes its members along. `abandoned=True` selects only
            the steps that a resumed run left behind.

    Returns:
        The labels and status of each cell that was removed.
    """
    statuses = [] if status is None else [one_of(*_STATUSES)("status", s) for s in as_list("status", status)]
    store = Store(dir, must_exist=True)
    records = store.records()
    only_abandoned = flag("abandoned", selectors.pop("abandoned", False))
    none_means_all = [*DIMENSIONS, "tokens", *hyperparameters_among(selectors, records)]
    selects_all = all(name in none_means_all and value is None for name, value in selectors.items())
    if selects_all and not (statuses or only_abandoned):
        raise InputError(
            "Say what to drop, by a label, a setting or a status. To drop all, delete the folder."
        )
    cells = _selected(
        current_records(records, with_retired=True), members_of(records), selectors, store.folder.name
    )
    cells = cells[cells["status"].isin(statuses or _STATUSES)]
    cells = cells[cells["abandoned"] != 0] if only_abandoned else cells
    is_dropped = _is_dropped(records, cells, keeps_hidden_results=bool(statuses))
    dropped = records[is_dropped]
    if len(cells) and (yes or _is_confirmed(cells, dropped, store.folder.name)):
        _keep_the_rest_standing(store, records, is_dropped)
        erase_exported_samples(store, dropped)
        store.drop(dropped)
        _erase_outputs(store, dropped)
    else:
        cells = cells[:0]
    table = cells[[*DIMENSIONS, "status"]].astype(dict.fromkeys(["family", "size", "task", "status"], str))
    return table.sort_values(DIMENSIONS, ignore_index=True)


def _erase_outputs(store: Store, dropped: pd.DataFrame) -> None:
    kept = store.records()
    for path in files_named_by(dropped) - files_named_by(kept):
        store.files.remove(path)
    erase_dropped_rows(store, kept, files_named_by(dropped))
    _erase_item_text(store, set(dropped["key"].unique()) - set(kept["key"].unique()))
    # Two tables with the same stimuli have one key, though their other columns differ.
    for key in set(dropped["key"].unique()) & set(kept["key"].unique()):
        for path in ItemTexts(store.files).of_labels(key, _labels_of(key, dropped) - _labels_of(key, kept)):
            store.files.remove(path)
    store.pack(store.folders_of(set(dropped[RUN].itertuples(index=False, name=None))))


def _labels_of(key: str, records: pd.DataFrame) -> set[str]:
    with_key = records[records["key"] == key]
    return {*with_key["task"].unique(), *with_key["stored_as"].unique()}


def _erase_item_text(store: Store, keys: set[str]) -> None:
    """A running sweep writes its record and then looks for the text, so one of the two sees the other."""
    texts = ItemTexts(store.files)
    contents = {path: store.files.read(path, bytes) for path in texts.all_of(keys)}
    for path in contents:
        store.files.remove(path)
    needed_again = keys.intersection(store.records()["key"].unique()) if contents else ()
    for path in texts.all_of(needed_again):
        if content := contents[path]:
            store.files.write_as(path, content)


def _selected(
    cells: pd.DataFrame, members: Mapping[str, set[str]], selectors: Mapping[str, Any], store_name: str
) -> pd.DataFrame:
    """Under the labels that they are shown with."""
    selected = select_rows(cells, selectors, store_name)
    if selectors.get("task") is None:
        return selected
    others = select_rows(cells, {**selectors, "task": None, "step": None}, store_name)
    if selectors.get("step") is not None:  # Among other tasks, "last" could mean another step.
        others = others[are_among(others, selected, CHECKPOINT)]
    labels, groups = set(), selected
    while len(groups):
        labels |= set(groups["task"].unique())
        inner = {
            member + bracket + settings
            for plain, bracket, settings in (label.partition("[") for label in groups["task"].unique())
            for member in members.get(plain, ())
        }
        groups = others[others["task"].isin(inner - labels)]
    return others[others["task"].isin(labels)]


def _is_dropped(records: pd.DataFrame, cells: pd.DataFrame, *, keeps_hidden_results: bool) -> pd.Series:
    """For each record. `cells` are rows of `records`, though they may be labelled and marked otherwise."""
    index = cell_index(records)
    in_cells, in_done_cells = (
        index.isin(cell_index(records.loc[rows.index])) for rows in (cells, cells[cells["status"] == "done"])
    )
    if not keeps_hidden_results:
        return pd.Series(in_cells, records.index)
    is_dropped = in_cells & ((records["status"] != "done") | in_done_cells)
    # A result for replaced weights is what keeps its cell pending, so that has to go as well.
    return is_dropped | in_cells & _stays_outdated(records, is_dropped)


def _stays_outdated(records: pd.DataFrame, is_dropped: pd.Series) -> pd.Series:
    """For each record, once `_keep_the_rest_standing` has said again which weights are the current ones."""
    kept, was_outdated = records[~is_dropped], is_outdated(records)
    among_kept = is_outdated(kept).reindex(records.index, fill_value=False)
    is_restated = among_kept & ~was_outdated & records.index.isin(current_records(records).index)
    checkpoints = pd.MultiIndex.from_frame(records[CHECKPOINT])
    return among_kept.mask(checkpoints.isin(checkpoints[is_restated.to_numpy()]), was_outdated)


def _keep_the_rest_standing(store: Store, records: pd.DataFrame, is_dropped: pd.Series) -> None:
    """The dropped records may be the last to have said which definition or weights are the current ones."""
    kept, is_current = records[~is_dropped], ~is_dropped & ~is_outdated(records)
    before = current_records(records).loc[lambda cells: is_current[cells.index]]
    latest = before.query("has_latest_key").index
    lose_their_weights = before.index.intersection(kept.index[is_outdated(kept)])
    lose_their_key = latest.difference(current_records(kept).query("has_latest_key").index)
    # What is restated last has the current definition.
    for displaced in (lose_their_weights, latest) if len(lose_their_weights) else (lose_their_key,):
        if len(displaced):
            store.announce(pending=records[:0], restated=records.loc[displaced])


def _is_confirmed(cells: pd.DataFrame, dropped: pd.DataFrame, store_name: str) -> bool:
    print(f"This removes {counted(len(cells), 'cell')} from {store_name}, for good:")
    by_task = cells.groupby("task", observed=True)
    for task, of_task in list(by_task)[:_TASKS_SHOWN]:
        counts = listing(f"{n:,} {status}" for status, n in of_task["status"].value_counts().items() if n)
        runs = (run_name(*run) for run in of_task[RUN].drop_duplicates().itertuples(index=False))
        steps = named_steps(sorted(of_task["step"].unique()))
        print(printable(f"  {task}: {counts}, of {listing(runs, 3)}, at {steps}"))
    if by_task.ngroups > _TASKS_SHOWN:
        print(f"  and {counted(by_task.ngroups - _TASKS_SHOWN, 'more task')}")
    if hidden := int((dropped["status"] == "done").sum() - (cells["status"] == "done").sum()):
        print(f"  and {counted(hidden, 'earlier result')} that newer ones had replaced")
    try:
        return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, OSError):
        raise InputError("There is nobody to ask, so nothing was dropped. Give --yes, or yes=True.") from None
