"""Giving a task or a family another label."""

import os
from typing import Literal

from stepgrid._support import nearest
from stepgrid.errors import InputError
from stepgrid.results import Store, checkpoint_name, standing
from stepgrid.results.private_api import Rename
from stepgrid.store._cells import cell_index


def rename(
    dir: str | os.PathLike[str], *, to: str, task: str | None = None, family: str | None = None
) -> int:
    """Give a task or a family another label. A sweep under the new label finds its results finished.

    A task is renamed under all of its settings, and with its conditions. Returns the number of cells.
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
    if old not in (known := sorted(records[label].unique())):
        raise InputError(f"{store.folder.name} has no {label} {old!r}. {nearest(old, known)}")

    renamed = Rename(store.next_time(), label, old, to).apply(records)
    has_moved = renamed[label].astype(str) != records[label].astype(str)
    clashes = renamed[has_moved][cell_index(renamed[has_moved]).isin(cell_index(renamed[~has_moved]))]
    if len(clashes):
        first = next(clashes.itertuples())
        raise InputError(
            f"{store.folder.name} has {first.task} for {checkpoint_name(first)} already, so nothing was "
            "renamed. Choose another label, or drop those cells first."
        )
    if has_moved.any():
        store.rename(label, old, to)
    return len(standing(renamed[has_moved]))
