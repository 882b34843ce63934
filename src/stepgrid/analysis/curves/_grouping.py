"""Pooling tasks into groups, which are then tasks like any other."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from stepgrid._support import as_list, one_of
from stepgrid.analysis._inputs import error_name, scores_in, selected
from stepgrid.analysis.curves._fields import parts_by_field
from stepgrid.analysis.curves._weights import refuse_unpooled, shares_by_metric, with_counts
from stepgrid.errors import InputError
from stepgrid.labels import match_labels, plain_label
from stepgrid.results import BY_ITEM, is_perplexity, main_metric, members_by_group

Groups = dict[str, list[str]]  # The labels of each group's members.


def group(
    dataset: xr.Dataset,
    by: str | Mapping[str, str | Sequence[str]],
    *,
    weights: str = "items",
    **selectors: Any,
) -> xr.Dataset:
    """Pool tasks, and return a Dataset whose tasks are the groups, with standard errors, counts and chance.

    A group's value is what one task of all its items would have: a loss is pooled by token, and a perplexity
    in logarithms. It is NaN wherever a member has none, and for a score of a whole corpus, such as BLEU.
    Counts, whose names start with `n_`, are summed.

    Args:
        by: A field of the items, such as "bias_type", or "phenomenon" for BLiMP's twelve. Or a mapping,
            either from each task to its group, or from each group to a list of tasks, in which `*` stands
            for any text. Tasks that it does not cover are left out.
        weights: "items" pools the items. "tasks" takes the mean of the members' values, of any metric.
        **selectors: Labels, such as `size="70m"`. A group's label selects its members.
    """
    one_of("items", "tasks")("weights", weights)
    dataset = _selected_with_members(dataset, selectors)
    if isinstance(by, str):
        dataset, values = parts_by_field(dataset, by)
        groups = _by_value_and_settings(values)
    elif isinstance(by, Mapping) and by:
        groups = _named_groups(by, dataset)
    else:
        raise InputError(f"by must be a field's name, or a mapping of tasks to groups, not {by!r:.80}.")
    in_groups = list(dict.fromkeys(task for members in groups.values() for task in members))
    dataset = dataset.sel(task=in_groups)
    dataset = with_counts(dataset) if weights == "items" else dataset
    shares = {name: shares_by_metric(dataset.sel(task=members), weights) for name, members in groups.items()}
    refuse_unpooled(dataset, groups, shares)
    pooled = [_pooled(dataset.sel(task=members), shares[name]) for name, members in groups.items()]
    labels = xr.DataArray(np.array(list(groups), dtype=object), dims="task", name="task")
    grouped = xr.concat(
        pooled, labels, coords=["chance"], compat="override", join="override", data_vars="all"
    )
    settings = json.loads(dataset.attrs.get("settings", "{}"))
    grouped.attrs = dataset.attrs | {
        "groups": "{}",
        "settings": json.dumps({name: _shared(settings, members) for name, members in groups.items()}),
    }
    if stated := json.loads(dataset.attrs.get("pooling", "{}")):
        grouped.attrs["pooling"] = json.dumps(
            {name: stated.get(tasks[0], {}) for name, tasks in groups.items()}
        )
    grouped.encoding = {}
    return grouped.transpose(..., "task")


def mean_of_tasks(dataset: xr.Dataset) -> xr.Dataset:
    """As `group` with `weights="tasks"`, of all the Dataset's tasks."""
    return _pooled(dataset, shares_by_metric(dataset, "tasks"))


def _selected_with_members(dataset: xr.Dataset, selectors: Mapping[str, Any]) -> xr.Dataset:
    if "task" not in dataset.coords:
        raise InputError("This Dataset has no tasks to group. Give one from `open_results` or `evaluate`.")
    dataset = dataset if "task" in dataset.dims else dataset.expand_dims("task", axis=-1)
    if selectors.get("task") is not None:
        members = members_by_group(dataset)
        named = match_labels("task", selectors["task"], dataset["task"].values.tolist())
        selectors = {**selectors, "task": [task for label in named for task in members.get(label) or [label]]}
    return selected(dataset, None, selectors)


def _by_value_and_settings(values: Mapping[str, str]) -> Groups:
    groups = defaultdict(list)
    for task, value in values.items():
        groups[value + _settings_in(task)].append(task)
    return {name: groups[name] for name in sorted(groups, key=str.casefold)}


def _named_groups(by: Mapping[str, Any], dataset: xr.Dataset) -> Groups:
    tasks, asked = dataset["task"].values.tolist(), defaultdict(list)
    for key, value in by.items():
        if isinstance(value, str) and (_names_fitting(str(key), tasks) or not _names_fitting(value, tasks)):
            asked[value].append(key)
        else:
            asked[str(key)] += as_list(f"The group {key!r}", value)
    groups = {}
    for name, patterns in asked.items():
        matched = dict.fromkeys(task for pattern in patterns for task in _matching(str(pattern), tasks))
        members = _without_overlap(list(matched), dataset)
        suffixes = set(map(_settings_in, members))
        groups[name + (suffixes.pop() if len(suffixes) == 1 else "[mixed]")] = members
    return groups


def _without_overlap(tasks: list[str], dataset: xr.Dataset) -> list[str]:
    """No item may count twice. A group that has a score stands for its members, and any other gives way."""
    inside = {group: set(members) for group, members in members_by_group(dataset).items() if group in tasks}
    scored = [group for group in inside if main_metric(dataset, group)]

    def is_covered(task: str) -> bool:
        covered = inside.get(task) or {task}
        if task in inside and task not in scored and covered <= set(tasks):
            return True
        return any(task in inside[group] or covered < inside[group] for group in scored)

    return [task for task in tasks if not is_covered(task)]


def _matching(pattern: str, tasks: list[str]) -> list[str]:
    return match_labels("task", _names_fitting(pattern, tasks) or pattern, tasks)


def _names_fitting(pattern: str, tasks: list[str]) -> list[str]:
    fits = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
    return list(filter(fits, tasks if "[" in pattern else map(plain_label, tasks)))


def _settings_in(task: str) -> str:
    return task.removeprefix(plain_label(task))


def _shared(settings: Mapping[str, Mapping[str, Any]], members: list[str]) -> dict[str, Any]:
    first, *others = (settings.get(member, {}) for member in members)
    return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}


def _pooled(members: xr.Dataset, by_metric: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """The members' items are independent samples, so their squared errors add."""

    def total(values: xr.DataArray) -> xr.DataArray:
        return values.sum("task", skipna=False)

    pooled = {name: total(members[name]) for name in map(str, members) if name.startswith("n_")}
    for metric in (name for name in scores_in(members) if name not in pooled):
        values, shares, in_logs = members[metric], by_metric[metric], is_perplexity(metric)
        mean = xr.ufuncs.exp(total(shares * xr.ufuncs.log(values))) if in_logs else total(shares * values)
        pooled[metric] = mean.assign_attrs(values.attrs)
        if name := error_name(members, metric):
            errors = members[name] * (mean / values if in_logs else 1)
            pooled[name] = (total((shares * errors) ** 2) ** 0.5).drop_attrs()
    if "status" in members:
        pooled["status"] = _status(members["status"])
    ordered = {name: pooled[name] for name in map(str, members) if name in pooled}
    return xr.Dataset(ordered).assign_coords(chance=_chance(members, by_metric[BY_ITEM]))


def _chance(members: xr.Dataset, shares: xr.DataArray) -> float:
    if "chance" not in members.coords:
        return np.nan
    by_task = shares.mean([dim for dim in shares.dims if dim != "task"])
    return float((by_task * members["chance"]).sum(skipna=False))


def _status(statuses: xr.DataArray) -> xr.DataArray:
    """A group is pending until all of its members are done."""
    status = xr.where((statuses == "done").all("task"), "done", "pending")
    status = xr.where((statuses == "absent").all("task"), "absent", status)
    return xr.where((statuses == "failed").any("task"), "failed", status).astype(object)
