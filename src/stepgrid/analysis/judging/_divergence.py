"""Runs whose scores end in values that are not finite."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from stepgrid.analysis._inputs import scores_in
from stepgrid.labels import model_name, run_name
from stepgrid.results import NAN_METRICS, NOT_FINITE, RUN, by_model

_SHARE_OF_PADDING = 1 / 3


class Divergence(NamedTuple):
    family: str
    size: str
    seed: int
    task: str
    metric: str  # Empty if the task has no value of any.
    step: int  # The first that is not finite, after the last that is.

    @property
    def model(self) -> str:
        return model_name(self.family, self.size)

    @property
    def run(self) -> str:
        return run_name(self.family, self.size, self.seed)


def divergences_of(model: xr.Dataset, metric: str) -> list[Divergence]:
    """Of one model's runs. Such a value is infinite, or was recorded as NaN, or made its cell fail."""
    family, size = model["family"].item(), model["size"].item()
    model = model.isel(family=0, size=0)
    values = model[metric].values if metric else np.full(model["status"].shape, np.nan)  # [seed, step, task]
    is_nan, is_bad = _recorded_as_nan(model, metric), np.isinf(values) | _failed_for_it(model)
    seeds, steps, tasks = (model[name].values.tolist() for name in ("seed", "step", "task"))
    found = []
    for seed, task in np.argwhere((is_nan | is_bad).any(1)):
        curve = seed, slice(None), task
        finite = np.flatnonzero(np.isfinite(values[curve]))
        ends_it = is_bad[curve].copy()
        if len(finite):
            # Some tables have NaN in each row in which a metric was not measured.
            is_padding = is_nan[curve][finite[0] : finite[-1] + 1].mean() >= _SHARE_OF_PADDING
            ends_it |= is_nan[curve] & ~is_padding
            ends_it[: finite[-1]] = False
        elif not _has_a_finite_score(model.isel(seed=seed)):
            ends_it |= is_nan[curve]
        if ends_it.any():
            found.append(Divergence(family, size, seeds[seed], tasks[task], metric, steps[ends_it.argmax()]))
    return found


def with_diverged_as(worst: float, dataset: xr.Dataset, metric: str) -> xr.DataArray:
    """The metric, with `worst` for a run from where it diverged to its model's last step."""
    if "status" not in dataset:
        return dataset[metric]
    values = dataset[metric].compute().copy()
    for model in by_model(dataset):
        for family, size, seed, task, _, step in divergences_of(model.dataset, metric):
            of_task = model.dataset[metric].sel(task=task)
            steps = of_task["step"].values
            is_scored = of_task.notnull().any(RUN).values
            values.loc[family, size, seed, steps[(steps == step) | (steps > step) & is_scored], task] = worst
    return values


def _has_a_finite_score(run: xr.Dataset) -> bool:
    return any(np.isfinite(run[name].values).any() for name in scores_in(run))


def _recorded_as_nan(model: xr.Dataset, metric: str) -> np.ndarray:
    if NAN_METRICS not in model.coords:
        return np.zeros(model["status"].shape, bool)
    names = model[NAN_METRICS].values
    return np.isin(names, [text for text in set(names.flat) if text and metric in text.split("/")])


def _failed_for_it(model: xr.Dataset) -> np.ndarray:
    is_failed = model["status"].values == "failed"
    if "error" not in model:
        return np.zeros_like(is_failed)
    is_failed[is_failed] = [NOT_FINITE in error for error in model["error"].values[is_failed]]
    return is_failed
