"""Which of a Dataset's metrics and tasks a reader wants to see first."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from stepgrid.results._names import CHOICE_METRICS, COUNTS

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
    own = [n for n in names if "_stderr" not in n and n not in [*COUNTS, *CHOICE_METRICS]]
    return sorted(own, key=lambda name: _HEADLINES.index(name) if name in _HEADLINES else len(_HEADLINES))
