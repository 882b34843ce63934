"""Giving a task or a family another label."""

import json
import os
from typing import Literal

import pandas as pd

from stepgrid._support import nearest
from stepgrid.errors import InputError
from stepgrid.labels import plain_label
from stepgrid.results import checkpoint_name
from stepgrid.store._current_records import current_records, is_outdated
from stepgrid.store._edits import Rename
from stepgrid.store._item_text import ItemTexts
from stepgrid.store._store import Store
from stepgrid.store.housekeeping._cells import cell_index, members_of


def rename(
    dir: str | os.PathLike[str], *, to: str, task: str | None = None, family: str | None = None
) -> int:
    """Give a task or a family another label. A sweep under the new label finds its results finished.

    A task is renamed under all of its settings, and with its members. Returns the number of cells.
    """
    if (task is None) == (family is None):
        raise InputError("Give either a task or a family to rename.")
    label: Literal["task", "family"] = "family" if task is None else "task"
    old = str(family if task is None else task)
    if not (isinstance(to, str) and to.strip()) or (label == "task" and "[" in to):
        raise InputError(
            f"{to!r} cannot be a {label}'s label. Use text{' with no square brackets' * (label == 'task')}."
        )
    store = Store(dir, must_exist=True)
    records = store.records()
    known = sorted({plain_label(name) if label == "task" else name for name in records[label].unique()})
    if old not in known:
        raise InputError(f"{store.folder.name} has no {label} {old!r}. {nearest(old, known)}")

    edit = Rename(store.next_time(), label, old, to, _relabelled_members(records, old, to) if task else {})
    renamed = edit.apply(records)
    has_moved = renamed[label].astype(str) != records[label].astype(str)
    clashes = renamed[has_moved][cell_index(renamed[has_moved]).isin(cell_index(renamed[~has_moved]))]
    if len(clashes):
        first = next(clashes.itertuples())
        raise InputError(
            f"{store.folder.name} has {first.task} for {checkpoint_name(first)} already, so nothing was "
            "renamed. Choose another label, or drop those cells first."
        )
    if len(displaced := renamed[is_outdated(renamed) != is_outdated(records)]):
        raise InputError(
            f"{old} and {to} have different weights for {checkpoint_name(next(displaced.itertuples()))}, "
            "so they are two runs, and nothing was renamed. Choose another label."
        )
    if has_moved.any():
        _copy_item_text(store, records[has_moved], renamed[has_moved])
        store.rename(edit)
    return len(current_records(renamed[has_moved]))


def _copy_item_text(store: Store, before: pd.DataFrame, after: pd.DataFrame) -> None:
    """Text is stored by label, since tasks that share a key can differ in their own columns."""
    texts, contents = ItemTexts(store.files), {}
    for key, old, new in set(zip(before["key"], before["task"], after["task"], strict=True)):
        if (path := texts.path_of(key, plain_label(old))) and (content := store.files.read(path, bytes)):
            contents[key, plain_label(new)] = content
    store.add_item_text(contents)


def _relabelled_members(records: pd.DataFrame, old: str, new: str) -> dict[str, str]:
    """An lm-eval group's members have their own names, unless it has been given a label to go before them."""
    entries = records.loc[records["task"] == old, "harness"].dropna().unique()
    is_its_own_name = any(json.loads(entry or "{}").get("name") == new for entry in entries)
    prefix = "" if is_its_own_name else f"{new}/"
    return {member: prefix + member.removeprefix(f"{old}/") for member in members_of(records).get(old, ())}
