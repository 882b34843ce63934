"""Whether small or early runs would have chosen the recipe that the target runs do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from stepgrid._support import listing
from stepgrid.analysis._inputs import any_by, direction, mean_over_seeds, selected_in_full
from stepgrid.analysis.judging import with_diverged_as
from stepgrid.errors import InputError
from stepgrid.labels import means_last
from stepgrid.results import count_in

_OF_THE_TARGET = ("size", "step", "metric")


def decision_accuracy(
    dataset: xr.Dataset, metric: str, *, target: Mapping[str, Any] | None = None, **selectors: Any
) -> xr.Dataset:
    """For each size, step and task, the share of pairs of families that it orders as the target does.

    Returns `accuracy` and `n_pairs`. A family's score is its mean over seeds, or the worst if one has
    diverged. A pair that ties at the target is left out, and one that ties here counts as one half. With no
    ties, this is (1 + Kendall's tau) / 2.

    Args:
        target: Its `size`, `step` and `metric`. By default the largest size that two families have, each
            family's last step there, and the same metric.
        **selectors: Labels, such as `size="150m"`. Sizes and steps select among the small runs only.
    """
    if not isinstance(target, Mapping | None):
        raise InputError(
            f"target must be a dict, such as {{'size': '1b'}} or {{'step': 1000}}, not {target!r}."
        )
    target = dict(target or {})
    if strays := [name for name in target if name not in _OF_THE_TARGET]:
        raise InputError(f"target takes {listing(_OF_THE_TARGET)}, and not {strays[0]!r}.")
    goal_metric = target.pop("metric", metric)
    if means_last(target.get("step")):
        del target["step"]
    of_both = {
        name: value for name, value in selectors.items() if name not in ("size", "step", "seed", "tokens")
    }
    goals = _at_target(_scores(dataset, goal_metric, of_both | target), target)
    scores = mean_over_seeds(_scores(dataset, metric, selectors), are_runs=False)
    agreement = 1 if goal_metric == metric else direction(dataset, metric) * direction(dataset, goal_metric)
    if not agreement:
        raise InputError(
            f"It is not known which way each of {metric} and {goal_metric} improves. Set the attribute "
            "higher_is_better of both."
        )
    here, there = (np.sign(each - each.rename(family="other")) for each in (_bare(scores), _bare(goals)))
    credit = ((1 + agreement * here * there) / 2).where(there != 0)
    n_pairs = credit.count(["family", "other"]) // 2
    found = xr.Dataset({"accuracy": credit.mean(["family", "other"]), "n_pairs": n_pairs})
    return found.transpose("size", "step", "task").drop_attrs()


def _scores(dataset: xr.Dataset, metric: str, selectors: Mapping[str, Any]) -> xr.DataArray:
    selection = selected_in_full(dataset, [metric], selectors)
    return with_diverged_as(-np.inf if direction(dataset, metric) > 0 else np.inf, selection, metric)


def _at_target(values: xr.DataArray, target: Mapping[str, Any]) -> xr.DataArray:
    """[family, task]."""
    if several := [name for name in target if values.sizes[name] > 1]:
        raise InputError(f"The target must have one {several[0]}, and not {target[several[0]]!r}.")
    has_rivals = any_by(values.notnull(), "family", "size").sum("family").values > 1
    if not has_rivals.any():
        raise InputError("It takes two families that have scores at the target, since each is one recipe.")
    sizes = values.isel(size=has_rivals)
    is_counted = "params" in sizes.coords and sizes["params"].notnull().any("family").all()
    if has_rivals.sum() > 1 and not is_counted and np.isinf(list(map(count_in, sizes["size"].values))).any():
        raise InputError(
            f"There is no telling which of {listing(sizes['size'].values)} is the largest. Name it, as in "
            "target={'size': ...}."
        )
    means = mean_over_seeds(
        values.isel(size=np.flatnonzero(has_rivals)[-1], drop=True), are_runs=False
    ).compute()
    last = means.sizes["step"] - 1 - means.notnull().isel(step=slice(None, None, -1)).argmax("step")
    return means.isel(step=last.drop_vars(last.coords))


def _bare(values: xr.DataArray) -> Any:
    return values.reset_coords(drop=True)
