"""Curves as they are drawn, in a plot or the report: one for each model, over its seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from stepgrid._support import UNNAMED, listing, model_name, warn
from stepgrid.analysis._inputs import mean_over_seeds, standard_error, wants_log_scale

RANGE_OF_SEEDS, STANDARD_ERROR = "range of seeds", "± standard error"


@dataclass(frozen=True)
class Curve:
    family: int
    size: int
    x: np.ndarray
    mean: np.ndarray  # NaN, and so a gap, where cells failed or are pending.
    low: np.ndarray
    high: np.ndarray
    band: str  # What `low` and `high` show. It is empty if there is nothing to show.

    @property
    def model(self) -> tuple[int, int]:
        return self.family, self.size


def curves(dataset: xr.Dataset, metric: str, x: str = "step") -> Iterator[list[Curve]]:
    """Those of each task in turn. The Dataset has all five dimensions."""
    values, errors = dataset[metric].values, standard_error(dataset, metric)
    present, expected = ~np.isnan(values), _expected(dataset, [metric]).values
    axis = dataset[x].broadcast_like(dataset[metric].isel(seed=0, task=0, drop=True)).values
    means = mean_over_seeds(dataset[metric]).values
    ranges = np.fmin.reduce(values, 2), np.fmax.reduce(values, 2)
    of_one_seed = ranges if errors is None else _within(means, np.fmax.reduce(errors.values, 2), metric)
    for task in range(values.shape[-1]):
        own = []
        for family, size in np.argwhere(present[..., task].any((2, 3))).tolist():
            steps = expected[family, size, :, :, task].any(0)
            has_seeds = present[family, size, :, :, task].any(1).sum() > 1
            summaries = means, *(ranges if has_seeds else of_one_seed)
            mean, low, high = (summary[family, size, steps, task] for summary in summaries)
            band = "" if not (low < high).any() else RANGE_OF_SEEDS if has_seeds else STANDARD_ERROR
            own.append(Curve(family, size, axis[family, size, steps], mean, low, high, band))
        yield own


def _expected(dataset: xr.Dataset, metrics: Sequence[str]) -> xr.DataArray:
    """The cells that have a value or should have. A step that a run does not have is no gap."""
    present = dataset[metrics].notnull().to_dataarray().any("variable")
    return present | dataset["status"].isin(["failed", "pending"]) if "status" in dataset else present


def _within(means: np.ndarray, errors: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    if not wants_log_scale(metric):
        return means - errors, means + errors
    with np.errstate(all="ignore"):
        return means / (1 + errors / means), means + errors  # A log axis has no room for a band below 0.


def sizes_as_steps(dataset: xr.Dataset, metrics: Sequence[str]) -> xr.Dataset:
    """Each model's last checkpoint, laid out so that a family's sizes make one curve."""
    is_expected = _expected(dataset, metrics).any("seed")
    last = dataset.sizes["step"] - 1 - is_expected.isel(step=slice(None, None, -1)).argmax("step")
    ends = dataset.isel(step=last.drop_vars(last.coords)).reset_coords()
    _warn_if_larger_models_end_sooner(ends, is_expected.any("step"))
    ends = ends[[*dataset.data_vars, "params"]].set_coords("params").drop_vars("size").rename(size="step")
    ends = ends.assign_coords(
        {name: dataset[name] for name in dataset.coords if dataset[name].dims == ("task",)}
    )
    return ends.expand_dims(size=[UNNAMED]).transpose("family", "size", "seed", "step", "task")


def _warn_if_larger_models_end_sooner(ends: xr.Dataset, is_drawn: xr.DataArray) -> None:
    """An unfinished run would look like inverse scaling. Sizes are in order of their parameters."""
    has_tokens = "tokens" in ends and (ends["tokens"].notnull() | ~is_drawn).all()
    trained = ends["tokens" if has_tokens else "step"].where(is_drawn)
    is_short = (trained < 0.9 * trained.cumulative("size").max()).any("task").to_series()
    if short := [model_name(*model) for model in is_short.index[is_short]]:
        warn(
            f"The last checkpoint of {listing(short)} has had less training than that of a smaller model. To "
            "compare the models at one step, give step=."
        )
