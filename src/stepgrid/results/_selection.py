"""Picking stored cells by their labels and settings, and labelling each task with its settings."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from stepgrid._support import as_list, listing, match_labels, nearest
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._names import CHECKPOINT, DIMENSIONS, IMPORTED, with_settings

_COMMON_SETTINGS = [
    "limit",
    "num_fewshot",
    "dtype",
    "masked_scoring",
    "add_bos_token",
    "max_length",
    "think_end_token",
]


class _StoredTask(NamedTuple):
    """A task under one combination of settings."""

    label: str
    variant: dict[str, Any]
    settings: dict[str, Any]


def select_cells(cells: pd.DataFrame, selectors: Mapping[str, Any], store_name: str) -> pd.DataFrame:
    """One row for each cell that matches, with `task` replaced by the label that it is shown under."""
    if cells.empty:
        raise NotFoundError(f"{store_name} has no results yet.")
    cells = _select_tasks(cells, selectors)
    for name in CHECKPOINT:
        if selectors.get(name) is not None:
            present = cells[name].unique().tolist()
            cells = cells[cells[name].isin(match_labels(name, selectors[name], present))]
    return _one_row_per_cell(cells)


def _select_tasks(cells: pd.DataFrame, selectors: Mapping[str, Any]) -> pd.DataFrame:
    groups = cells.groupby(["task", "variant", "about", "key"], observed=True, sort=False)
    tasks = _stored_tasks(groups.size().index)
    shown = _shown_labels(tasks, {name: value for name, value in selectors.items() if name not in DIMENSIONS})
    if selectors.get("task") is not None:
        # A task answers to its plain label, and to its label with settings.
        names = [{task.label, label} if label else set() for task, label in zip(tasks, shown, strict=True)]
        asked = match_labels("task", selectors["task"], sorted(set().union(*names)))
        shown = [label if own.intersection(asked) else None for label, own in zip(shown, names, strict=True)]
    return cells.assign(task=pd.Categorical(shown).take(groups.ngroup().to_numpy())).dropna(subset="task")


def _one_row_per_cell(cells: pd.DataFrame) -> pd.DataFrame:
    """Where rows share a label, a computed result goes before an import, and both before the rest."""
    rank = (cells["status"] == "done") * (2 - (cells["key"] == IMPORTED))
    order = cells[[*DIMENSIONS, "time"]].assign(rank=rank).sort_values(["rank", "time"], kind="stable")
    return cells[~order.duplicated(DIMENSIONS, keep="last").sort_index()]


def _stored_tasks(rows: Iterable[tuple[str, str, str, str]]) -> list[_StoredTask]:
    rows = list(rows)
    tasks = [_StoredTask(label, json.loads(v), json.loads(about)["settings"]) for label, v, about, _ in rows]
    # An import does not know its task's default shots. Computed cells may tell; otherwise it is 0.
    usual = {
        t.label: t.settings.get("num_fewshot")
        for t in tasks
        if "num_fewshot" in t.settings.keys() - t.variant.keys()
    }
    for task, (*_, key) in zip(tasks, rows, strict=True):
        if key == IMPORTED and task.variant.get("num_fewshot") == (usual.get(task.label) or 0):
            del task.variant["num_fewshot"]
    return tasks


def _shown_labels(tasks: list[_StoredTask], asked: Mapping[str, Any]) -> list[str | None]:
    known = list(dict.fromkeys([*_COMMON_SETTINGS, *(name for task in tasks for name in task.settings)]))
    if unknown := [name for name in asked if name not in known]:
        raise InputError(
            f"{unknown[0]!r} is not a label or a setting. {nearest(unknown[0], DIMENSIONS + known)}"
        )
    labels = [_shown_label(task, asked) for task in tasks]
    if not any(labels):
        stored = dict.fromkeys(_shown_label(task, {}) for task in tasks)
        raise InputError(f"No result has the settings {asked}. Stored: {listing(stored)}.")
    return labels


def _shown_label(task: _StoredTask, asked: Mapping[str, Any]) -> str | None:
    """None if the task's settings are not those asked for. Asking for None asks for the default."""
    variant = dict(task.variant)
    for name, selector in asked.items():
        values = [selector] if isinstance(selector, Mapping) else as_list(name, selector)
        if not (task.settings.get(name) in values or (None in values and name not in variant)):
            return None
        if len(values) == 1:
            variant.pop(name, None)
    return with_settings(task.label, variant)
