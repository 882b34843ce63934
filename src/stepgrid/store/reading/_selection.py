"""Picking stored cells by their labels and settings, and labelling each task with its settings."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stepgrid._support import as_list, listing, nearest, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.labels import (
    KnownByLabels,
    hyperparameter_named,
    hyperparameter_names,
    match_labels,
    match_tokens,
    select,
    step_rules,
)
from stepgrid.results import (
    CHECKPOINT,
    DIMENSIONS,
    IMPORTED,
    LOGGED,
    RUN,
    are_among,
    checkpoint_name,
    members_among,
    with_settings,
)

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
    is_imported: bool
    is_format_1: bool
    usual_shots: int | None  # For an import: the number of shots that is left out of its label.
    members: list[str]


def select_cells(
    cells: pd.DataFrame, selectors: Mapping[str, Any], store_name: str, *, with_members: bool = False
) -> pd.DataFrame:
    """One row for each cell that matches, with `task` replaced by the label that it is shown under.

    `with_members` has a group's label select its members too.
    """
    return _one_row_per_cell(select_rows(cells, selectors, store_name, with_members=with_members))


def select_rows(
    cells: pd.DataFrame, selectors: Mapping[str, Any], store_name: str, *, with_members: bool = False
) -> pd.DataFrame:
    """As `select_cells`, but an import is kept beside the computed result that hides it."""
    if cells.empty:
        raise NotFoundError(f"{store_name} has no results yet.")
    hyperparameters = hyperparameters_among(selectors, cells)
    if hyperparameters:
        cells = _at_checkpoints(cells, select(_checkpoints_of(cells), hyperparameters=hyperparameters))
    if (tokens := selectors.get("tokens")) is not None:
        # An imported result may not know the tokens that another task of its checkpoint does.
        cells = cells.assign(tokens=cells.groupby(CHECKPOINT, observed=True)["tokens"].transform("max"))
    cells = _select_tasks(
        cells, {k: v for k, v in selectors.items() if k not in ("tokens", *hyperparameters)}, with_members
    )
    if of_runs := {name: selectors[name] for name in RUN if selectors.get(name) is not None}:
        cells = _at_checkpoints(cells, select(_checkpoints_of(cells), **of_runs))
    if selectors.get("step") is not None:
        cells = _at_steps(cells, selectors["step"])
    return cells if tokens is None else _with_tokens(cells, tokens)


def _at_steps(cells: pd.DataFrame, selector: Any) -> pd.DataFrame:
    """A training log may go further than the checkpoints, so the last or log-spaced steps are theirs."""
    everywhere = _checkpoints_of(cells)
    scored = _checkpoints_of(cells[cells["method"] != LOGGED]) or everywhere
    chosen = []
    for rule in step_rules(selector):
        chosen += select(scored if isinstance(rule, str) else everywhere, step=rule)
    return _at_checkpoints(cells, chosen)


def _checkpoints_of(cells: pd.DataFrame) -> list[KnownByLabels]:
    return list(map(KnownByLabels, cells[CHECKPOINT].drop_duplicates().itertuples(index=False, name=None)))


def _at_checkpoints(cells: pd.DataFrame, checkpoints: Iterable[KnownByLabels]) -> pd.DataFrame:
    return cells[are_among(cells, [checkpoint.labels for checkpoint in checkpoints], CHECKPOINT)]


def hyperparameters_among(selectors: Mapping[str, Any], cells: pd.DataFrame) -> dict[str, Any]:
    """A name that is also a label or a setting means that. `family_NAME` always means the hyperparameter."""
    families = cells["family"].unique().tolist()
    named = [name for name in selectors if hyperparameter_named(name, families)]
    taken = {*DIMENSIONS, "tokens", *(_setting_names(_stored_tasks(cells)[0]) if named else ())}
    return {name: selectors[name] for name in named if name not in taken}


def _with_tokens(cells: pd.DataFrame, selector: Any) -> pd.DataFrame:
    selected = cells[match_tokens(selector, cells["tokens"].to_numpy(float))]
    if len(uncounted := cells[cells["tokens"].isna()].drop_duplicates(CHECKPOINT)):
        warn(
            "Left out, since their tokens are not known: "
            f"{listing(map(checkpoint_name, uncounted.itertuples()), 3)}. To state them, evaluate or import "
            "again with tokens_per_step."
        )
    return selected


def _setting_names(tasks: list[_StoredTask]) -> list[str]:
    return list(dict.fromkeys([*_COMMON_SETTINGS, *(name for task in tasks for name in task.settings)]))


def usual_shots(records: pd.DataFrame) -> dict[str, int]:
    """Each task's default shots, for labelling a new import. Earlier imports say, or else computed cells."""
    tasks = _stored_tasks(records)[0]
    return _default_shots(tasks) | {
        task.label: task.usual_shots for task in tasks if task.usual_shots is not None
    }


def _select_tasks(cells: pd.DataFrame, selectors: Mapping[str, Any], with_members: bool) -> pd.DataFrame:
    tasks, numbers = _stored_tasks(cells)
    known = [*DIMENSIONS, "tokens", *hyperparameter_names(cells["family"].unique()), *_setting_names(tasks)]
    if unknown := [name for name in selectors if name not in known]:
        raise InputError(
            f"{unknown[0]!r} is not a label or a setting, nor a hyperparameter. {nearest(unknown[0], known)}"
        )
    shown = _shown_labels(tasks, {name: value for name, value in selectors.items() if name not in DIMENSIONS})
    if selectors.get("task") is not None:
        # A task answers to its plain label, and to its label with the settings shown or with all of them.
        by_label = {label: task for label, task in zip(shown, tasks, strict=True) if label}
        names = {
            label: {label, task.label, with_settings(task.label, task.variant)}
            for label, task in by_label.items()
        }
        asked = match_labels("task", selectors["task"], sorted(set().union(*names.values())))
        chosen = {label for label, aliases in names.items() if aliases.intersection(asked)}
        settings = {label: task.settings for label, task in by_label.items()}
        for group in list(chosen) if with_members else ():
            chosen.update(members_among(settings, group, by_label[group].members))
        shown = [label if label in chosen else None for label in shown]
    cells = cells.assign(task=pd.Categorical(shown).take(numbers))
    return cells if all(shown) else cells.dropna(subset="task")


def _one_row_per_cell(cells: pd.DataFrame) -> pd.DataFrame:
    """Where rows share a label, a computed result goes before an import, and both before the rest."""
    rank = (cells["status"] == "done") * (2 - (cells["key"] == IMPORTED))
    order = cells[[*DIMENSIONS, "order"]].assign(rank=rank).sort_values(["rank", "order"], kind="stable")
    is_hidden = order.duplicated(DIMENSIONS, keep="last")
    return cells[~is_hidden.reindex(cells.index)] if is_hidden.any() else cells


def _stored_tasks(cells: pd.DataFrame) -> tuple[list[_StoredTask], np.ndarray]:
    """The distinct tasks, and each row's number among them."""
    columns = [cells["task"], cells["variant"], cells["about"], cells["key"] == IMPORTED, cells["sweep"] == 0]
    groups, tasks = cells.groupby(columns, observed=True, sort=False), []
    for label, variant, text, is_imported, is_format_1 in groups.size().index:
        about = json.loads(text)
        described = json.loads(variant), about["settings"], is_imported, is_format_1, about.get("usual_shots")
        tasks.append(_StoredTask(label, *described, about["members"]))
    return _with_shots_in_labels(tasks), groups.ngroup().to_numpy()


def _with_shots_in_labels(tasks: list[_StoredTask]) -> list[_StoredTask]:
    """An import does not know its task's default shots, so it keeps what was assumed when it was stored.

    Format 1 did not store that. Its imports go by its own computed cells, and otherwise assume 0.
    """
    in_format_1 = _default_shots(task for task in tasks if task.is_format_1)
    tasks = [
        task._replace(usual_shots=in_format_1.get(task.label, 0))
        if task.is_imported and task.usual_shots is None
        else task
        for task in tasks
    ]
    plain_imports = {}
    for task in (task for task in tasks if task.is_imported):
        if task.variant.get("num_fewshot") == task.usual_shots:
            plain_imports[task.label] = task.variant.pop("num_fewshot")
    # An import that assumed wrongly has the plain label already, so the computed cells state their shots.
    for task in (task for task in tasks if not task.is_imported and task.label in plain_imports):
        if (shots := task.settings.get("num_fewshot")) not in (None, plain_imports[task.label]):
            task.variant["num_fewshot"] = shots
    return tasks


def _default_shots(tasks: Iterable[_StoredTask]) -> dict[str, int]:
    return {
        task.label: task.settings["num_fewshot"] or 0
        for task in tasks
        if not task.is_imported and "num_fewshot" in task.settings.keys() - task.variant.keys()
    }


def _shown_labels(tasks: list[_StoredTask], asked: Mapping[str, Any]) -> list[str | None]:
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
