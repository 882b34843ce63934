"""Finding each task's value of a field of its items, and splitting the tasks whose items differ in it."""

import json
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from stepgrid._support import listing, nearest, warn
from stepgrid.analysis._inputs import error_name, scores_in, with_all_dimensions
from stepgrid.analysis.curves._weights import with_counts
from stepgrid.errors import InputError
from stepgrid.labels import plain_label
from stepgrid.results import (
    BY_ITEM,
    CHECKPOINT,
    DIMENSIONS,
    blimp_phenomenon,
    columns_for,
    has_values,
    is_perplexity,
    members_by_group,
    usual_count,
    weighted_values,
)
from stepgrid.store import item_text_behind, items_behind

_MOST_VALUES = 1000
_VALUE = "value of the field"  # A metric may be called "value".
_NOT_GIVEN = "none"  # The value of an item whose field is empty.


def parts_by_field(dataset: xr.Dataset, field: str) -> tuple[xr.Dataset, dict[str, str]]:
    """A Dataset in which no task has two values of the field, and the value of each task that has one."""
    tasks = dataset["task"].values.tolist()
    phenomena = {task: blimp_phenomenon(task) for task in tasks if field == "phenomenon"}
    values = {task: phenomenon for task, phenomenon in phenomena.items() if phenomenon}
    texts = item_text_behind(dataset.drop_sel(task=list(values)))
    fields = {task: _field_of(text, field) for task, text in texts.items() if field in text.column_names}
    if not (values or fields):
        raise InputError(_why_not_found(field, texts, dataset))
    if bare := [task for task in tasks if task not in texts | values and _is_kin(dataset, task, fields)]:
        warn(f"No text is stored for {listing(bare, 3)}, which is left out. Run the sweep again to add it.")
    mixed = {task: by_item for task, by_item in fields.items() if by_item["value"].nunique() > 1}
    values |= {task: by_item["value"].iloc[0] for task, by_item in fields.items() if task not in mixed}
    if not mixed:
        return dataset, values
    dataset = with_counts(dataset)
    parts, of_parts = _split(with_all_dimensions(dataset), mixed)
    parts = parts.squeeze([name for name in CHECKPOINT if name not in dataset.dims])
    of_mixed = dataset.sel(task=list(mixed))
    if lost := [n for n in scores_in(dataset) if of_mixed[n].notnull().any() and _is_empty(parts, n)]:
        warn(f"A task can be split only by metrics that are means of its items. Left out: {listing(lost)}.")
    whole = dataset[list(parts)].sel(task=list(values))
    joined = xr.concat([whole, parts], "task", coords="minimal", compat="override", data_vars="all")
    for name in {"settings", "pooling"} & set(dataset.attrs):
        by_task = json.loads(dataset.attrs[name])
        of_each = {part: by_task.get(task, {}) for part, (task, _) in of_parts.items()}
        joined.attrs[name] = json.dumps(by_task | of_each)
    values |= {part: value for part, (_, value) in of_parts.items()}
    return joined, values


def _is_empty(dataset: xr.Dataset, name: str) -> bool:
    return name not in dataset or bool(dataset[name].isnull().all())


def _is_kin(dataset: xr.Dataset, task: str, others: dict[str, Any]) -> bool:
    """Whether a task shares a group with one of the others, and so would be expected to have their fields."""
    names = set(map(plain_label, others))
    groups = json.loads(dataset.attrs.get("groups", "{}")).values()
    return any(plain_label(task) in members and names.intersection(members) for members in groups)


def _why_not_found(field: str, texts: dict[str, pa.Table], dataset: xr.Dataset) -> str:
    if hollow := [group for group, members in members_by_group(dataset).items() if not members]:
        return (
            f"This Dataset has {listing(hollow, 3)}, but none of its members. Open the results without "
            "task=, and give that to `group` instead."
        )
    if field == "phenomenon" and not texts:
        return "None of these tasks is one of BLiMP's. Give a mapping of tasks to groups."
    if not texts:
        return (
            f"To group by {field!r} takes the items' text, and this Dataset has none. It must come straight "
            "from `open_results`, or from `evaluate` with an output_dir. If it does, run the same sweep "
            "again, which adds the text. Or give a mapping of tasks to groups."
        )
    known = dict.fromkeys(name for text in texts.values() for name in text.column_names)
    of_blimp = ["phenomenon"] * any(map(blimp_phenomenon, texts))
    return f"No task's items have a field {field!r}. {nearest(field, [*known, *of_blimp])}"


def _field_of(text: pa.Table, field: str) -> pd.DataFrame:
    """Each item's `value` and `chance`, by its `doc_id`."""

    def label(value: Any) -> str:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return ("" if value is None else str(value).strip()) or _NOT_GIVEN

    values = list(map(label, text[field].to_pylist()))
    if len(set(values)) > _MOST_VALUES:
        raise InputError(
            f"{field!r} has {len(set(values)):,} different values. Choose a field that has a few."
        )
    has_choices = "choices" in text.column_names
    counts = (
        [len(choices or ()) or np.nan for choices in text["choices"].to_pylist()] if has_choices else np.nan
    )
    return pd.DataFrame({"value": values, "chance": 1 / np.array(counts)}, index=text["doc_id"].to_numpy())


def _split(
    dataset: xr.Dataset, fields: dict[str, pd.DataFrame]
) -> tuple[xr.Dataset, dict[str, tuple[str, str]]]:
    """A task for each value within each of these tasks, and the task and value that each stands for."""
    dataset = dataset.sel(task=list(fields))
    items = items_behind(dataset)
    metrics = [name for name in scores_in(dataset) if has_values(items, name)]
    columns = dict.fromkeys(
        name for metric in metrics for name in columns_for(metric) if name in items.columns
    )
    values = dask.delayed(pd.concat(fields, names=["task", "doc_id"])["value"])
    checkpoints = items[[*DIMENSIONS, "doc_id", *columns]].to_delayed()
    summaries = dask.compute(*(dask.delayed(_summary)(rows, values, metrics) for rows in checkpoints))
    by_value = pd.concat(summaries).to_xarray()
    parts, sources = [], dict[str, tuple[str, str]]()
    for task, by_item in fields.items():
        whole = dataset.sel(task=task, drop=True)
        # With several right choices, chance is not one over their number.
        is_by_choices = np.isclose(by_item["chance"].mean(), float(dataset["chance"].sel(task=task)))
        for value, of_value in by_item.groupby("value"):
            label = f"{plain_label(task)}/{len(sources)}{task.removeprefix(plain_label(task))}"
            sources[label] = task, str(value)
            part = _part(whole, by_value.sel(task=task, drop=True), str(value), metrics)
            chance = of_value["chance"].mean() if is_by_choices else np.nan
            parts.append(part.expand_dims(task=[label], axis=-1).assign_coords(chance=("task", [chance])))
    return xr.concat(parts, "task", coords="minimal", compat="override", data_vars="all"), sources


def _summary(items: pd.DataFrame, values: pd.Series, metrics: list[str]) -> pd.DataFrame:
    """A row for each cell and value."""
    labelled = items.join(values.rename(_VALUE), on=["task", "doc_id"])
    groups = labelled.groupby([*DIMENSIONS, _VALUE])
    sizes, numbers = groups.size(), groups.ngroup().fillna(groups.ngroups).to_numpy(int)
    columns: dict[str, Any] = {"n_items": sizes}

    def sums(terms: np.ndarray) -> np.ndarray:
        return np.bincount(numbers, np.nan_to_num(terms, posinf=np.inf, neginf=-np.inf), len(sizes) + 1)

    for metric in metrics:
        scores, weights = weighted_values(items, metric)
        count, weight = sums(~np.isnan(scores)), sums(weights * ~np.isnan(scores))
        with np.errstate(all="ignore"):
            mean = sums(weights * scores) / weight
            error = np.sqrt(sums((weights * (scores - mean[numbers])) ** 2) * count / (count - 1)) / weight
        columns |= {
            f"mean {metric}": mean[:-1],
            f"error {metric}": error[:-1],
            f"weight {metric}": weight[:-1],
        }
    return pd.DataFrame(columns)


def _part(whole: xr.Dataset, by_value: xr.Dataset, value: str, metrics: list[str]) -> xr.Dataset:
    """A metric is kept only where its items, taken together, give the whole task's value."""
    by_value = by_value.reindex({name: whole[name].values for name in CHECKPOINT})
    of_value = by_value.sel({_VALUE: value}, drop=True)
    part = whole[["status"]].assign(n_items=of_value["n_items"].where(whole["status"] == "done"))
    for metric in metrics:
        weights, mean, error = (
            by_value[f"weight {metric}"],
            of_value[f"mean {metric}"],
            of_value[f"error {metric}"],
        )
        overall = (by_value[f"mean {metric}"] * weights).sum(_VALUE) / weights.sum(_VALUE)
        if is_perplexity(metric):
            overall, mean, error = xr.ufuncs.exp(overall), xr.ufuncs.exp(mean), xr.ufuncs.exp(mean) * error
        is_mean = abs(overall - whole[metric]) <= 1e-6 * (1 + abs(overall))
        part[metric] = mean.where(is_mean).assign_attrs(whole[metric].attrs)
        if name := error_name(whole, metric):
            part[name] = error.where(is_mean)
        if (count := usual_count(metric, metrics)) in whole and count != BY_ITEM:
            part[count] = of_value[f"weight {metric}"].where(is_mean)
    return part
