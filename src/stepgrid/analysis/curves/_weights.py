"""How much each member of a group counts in each metric: by its items, tokens, words or bytes."""

import json
from collections.abc import Mapping
from contextlib import suppress

import dask
import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing, warn
from stepgrid.analysis._inputs import any_by, has_value, scores_in, with_all_dimensions
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results import BY_ITEM, CHECKPOINT, DIMENSIONS, columns_for, usual_count, weighted_values
from stepgrid.store import items_behind

Shares = dict[str, xr.DataArray]  # By metric, each member's share. NaN where the metric cannot be pooled.


def counts_of(dataset: xr.Dataset) -> dict[str, dict[str, str | None]]:
    """By metric, and by each task that has it, the count that it is pooled by."""
    stated = json.loads(dataset.attrs.get("pooling", "{}"))
    tasks = {
        metric: dataset["task"].values[any_by(dataset[metric].notnull(), "task").values].tolist()
        for metric in scores_in(dataset)
        if "task" in dataset[metric].dims and not metric.startswith("n_")
    }

    def count(metric: str, task: str) -> str | None:
        others = [other for other, its_tasks in tasks.items() if task in its_tasks]
        return stated.get(task, {}).get(metric, usual_count(metric, others))

    return {metric: {task: count(metric, task) for task in its_tasks} for metric, its_tasks in tasks.items()}


def with_counts(dataset: xr.Dataset) -> xr.Dataset:
    """Where a cell does not say how many tokens, words or bytes it had, its items may."""
    for metric, by_task in counts_of(dataset).items():
        for count in set(by_task.values()) - {None, BY_ITEM}:
            known = dataset.get(count, xr.full_like(dataset[metric], np.nan).drop_attrs())
            lacks_it = any_by(dataset[metric].notnull() & known.isnull(), "task").to_series()
            if tasks := [task for task in by_task if by_task[task] == count and lacks_it[task]]:
                with suppress(NotFoundError):
                    counted = _summed_weights(dataset.sel(task=tasks), metric).reindex(task=dataset["task"])
                    dataset = dataset.assign({count: known.fillna(counted)})
    return dataset


def _summed_weights(dataset: xr.Dataset, metric: str) -> xr.DataArray:
    def by_cell(items: pd.DataFrame) -> pd.Series:
        values, weights = weighted_values(items, metric)
        return items.assign(weight=weights)[~np.isnan(values)].groupby(DIMENSIONS)["weight"].sum()

    whole = with_all_dimensions(dataset)
    items = items_behind(whole)
    parts = items[
        list(dict.fromkeys([*DIMENSIONS, *filter(items.columns.__contains__, columns_for(metric))]))
    ]
    sums = pd.concat(dask.compute(*map(dask.delayed(by_cell), parts.to_delayed()))).to_xarray()
    sums = sums.reindex({name: whole[name].values for name in DIMENSIONS})
    return sums.squeeze([name for name in CHECKPOINT if name not in dataset.dims], drop=True)


def shares_by_metric(members: xr.Dataset, weights: str) -> Shares:
    """Those of the items are there too, under `BY_ITEM`."""
    n_members = members.sizes["task"]
    if weights == "tasks" or n_members == 1:
        return dict.fromkeys(
            [*scores_in(members), BY_ITEM], xr.DataArray([1 / n_members] * n_members, dims="task")
        )
    unknown = xr.DataArray([np.nan] * n_members, dims="task")

    def shares(count: str | None) -> xr.DataArray:
        counts = members.get(count, unknown)
        return (counts / counts.sum("task", skipna=False)).drop_attrs()

    is_uncounted = any_by(
        has_value(members, scores_in(members)) & members.get(BY_ITEM, unknown).isnull(), "task"
    )
    found = dict.fromkeys([*scores_in(members), BY_ITEM], shares(BY_ITEM))
    for metric, by_task in counts_of(members).items():
        counts = set(by_task.values()) or {BY_ITEM}
        found[metric] = shares(counts.pop() if len(counts) == 1 else None)
    uncounted = members["task"].values[is_uncounted.values].tolist()
    if uncounted and "n_tokens" not in members:
        raise InputError(
            f"It is not known how many items {listing(uncounted, 3)} had. To count every task alike, give "
            "weights='tasks'."
        )
    return found


def refuse_unpooled(
    dataset: xr.Dataset, groups: Mapping[str, list[str]], shares: Mapping[str, Shares]
) -> None:
    """It is an error if no metric is left."""
    pooled, unpooled = set[str](), dict[str, list[str]]()
    for name, tasks in groups.items():
        for metric in scores_in(dataset):
            is_whole = dataset[metric].sel(task=tasks).notnull().all("task")
            is_lost = is_whole & shares[name][metric].isnull().any("task")
            pooled |= {metric} if (is_whole & ~is_lost).any() else set()
            unpooled |= {metric: tasks} if is_lost.any() else {}
    if not unpooled:
        return
    counts, reasons = counts_of(dataset), []
    for metric, tasks in unpooled.items():
        needed = {counts[metric][task] for task in tasks}
        why = (
            f"needs {needed.pop()}" if len(needed) == 1 and None not in needed else "is no mean of its items"
        )
        reasons.append(f"{metric} {why}")
    remedy = "For the mean of the members' values, give weights='tasks'."
    if not pooled:
        raise InputError(f"These tasks cannot be pooled by their items: {listing(reasons)}. {remedy}")
    warn(f"Some metrics cannot be pooled by their items, and are NaN: {listing(reasons)}. {remedy}")
