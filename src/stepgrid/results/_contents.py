"""What a Dataset holds: its main metrics, its groups and their members, and its models."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid.labels import plain_label
from stepgrid.results._known_tasks import directions_of
from stepgrid.results._names import CHOICE_METRICS, DIMENSIONS, is_score

_HEADLINES = [
    "acc",
    "exact_match",
    "bits_per_byte",  # before loss, which cannot be compared between tokenizers
    "loss",
    "perplexity",
    "pct_stereotype",
    "reward",
    "overlap",
    "acquired",
    "count_match",
    "boundary_precision",
    "induction",
    "cka",
    "cosine",
    "effective_rank",
    "extractable",
    "delta_loglik",
]
Settings = Mapping[str, Any]


def metric_names(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name, values in dataset.items() if values.dtype.kind == "f"]


def main_metric(dataset: xr.Dataset, task: Any) -> str | None:
    """The metric that a reader would look at first, among those that some tasks have values for."""
    return next(
        (name for name in _ranked(metric_names(dataset)) if dataset[name].sel(task=task).notnull().any()),
        None,
    )


def main_metrics(dataset: xr.Dataset) -> dict[str, str]:
    """`main_metric` of each task that has one, in the order of the tasks."""
    tasks, found = dataset["task"].values.tolist(), dict[str, str]()
    for name in _ranked(metric_names(dataset)):
        if not (left := [number for number, task in enumerate(tasks) if task not in found]):
            break
        values = dataset[name].variable.isel(task=left)
        has_values = values.notnull().any([dim for dim in values.dims if dim != "task"]).values
        found |= {tasks[number]: name for number in np.array(left)[has_values]}
    return {task: found[task] for task in tasks if task in found}


def main_metric_among(names: Iterable[str]) -> str | None:
    return next(iter(_ranked(sorted(names))), None)


def _ranked(names: Iterable[str]) -> list[str]:
    scores = [n for n in names if is_score(n) and n not in CHOICE_METRICS]
    places = {name: place for place, name in enumerate(_HEADLINES)}
    directed = directions_of(scores, {})
    return sorted(scores, key=lambda name: (places.get(name.lower(), len(places)), name not in directed))


def members_among(settings_by_task: Mapping[str, Settings], group: str, names: Iterable[str]) -> list[str]:
    """The labels of a group's members: for each of their names, the task that has the group's settings."""
    suffix, members = group.removeprefix(plain_label(group)), []
    for name in names:
        if name + suffix in settings_by_task:
            members.append(name + suffix)
            continue
        candidates = [
            task
            for task, settings in settings_by_task.items()
            if plain_label(task) == name and _agree(settings_by_task[group], settings)
        ]
        members += sorted(candidates, key=lambda task: len(settings_by_task[task]))[-1:]
    return members


def _agree(of_group: Settings, of_member: Settings) -> bool:
    """Where members differ in a setting, the group has a digest of their values."""
    return all(
        of_group.get(name) == value or str(of_group.get(name)).startswith("mixed-")
        for name, value in of_member.items()
    )


def members_by_group(dataset: xr.Dataset) -> dict[str, list[str]]:
    """Of the Dataset's own tasks."""
    settings = json.loads(dataset.attrs.get("settings", "{}"))
    present = {task: settings.get(task, {}) for task in np.ravel(dataset["task"]).tolist()}
    groups: dict[str, Sequence[str]] = json.loads(dataset.attrs.get("groups", "{}"))
    return {
        group: members_among(present, group, names) for group, names in groups.items() if group in present
    }


def group_members(dataset: xr.Dataset) -> set[str]:
    """The tasks for which a group that has a score of its own can stand."""
    groups = members_by_group(dataset)
    return {member for group, members in groups.items() if main_metric(dataset, group) for member in members}


class ModelResults(NamedTuple):
    family: int  # Its position in the whole Dataset.
    size: int
    dataset: xr.Dataset  # It has all five dimensions, but only the model's own seeds and steps.


def by_model(dataset: xr.Dataset) -> Iterator[ModelResults]:
    for family, size in product(range(dataset.sizes["family"]), range(dataset.sizes["size"])):
        is_present = dataset["status"].variable.isel(family=family, size=size) != "absent"
        if is_present.any():
            seeds, steps = (is_present.any(["task", other]).values for other in ("step", "seed"))
            yield ModelResults(
                family, size, dataset.isel(family=[family], size=[size], seed=seeds, step=steps)
            )


def cell_table(dataset: xr.Dataset) -> pd.DataFrame:
    """A row for each cell that is part of the grid."""
    tables = []
    for model in by_model(dataset):
        places = np.nonzero(model.dataset["status"].transpose(*DIMENSIONS).values != "absent")
        indexers = {name: xr.Variable("cell", at) for name, at in zip(DIMENSIONS, places, strict=True)}
        cells = model.dataset.compute().isel(indexers)
        names = dict.fromkeys([*DIMENSIONS, "status", *cells.data_vars, *cells.coords])
        tables.append(pd.DataFrame({name: cells[name].values for name in names}))
    return pd.concat(tables, ignore_index=True)
