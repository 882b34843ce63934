"""The shape of each run's curve. Steps with no value are passed over.

Every function takes labels as keywords, such as `task="blimp"`, and is lazy on a Dask-backed Dataset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from stepgrid._support import one_of, whole_number
from stepgrid.analysis._inputs import (
    along,
    chance_level,
    check_metric,
    reduced,
    selected,
    share,
    sign,
    standard_error,
)
from stepgrid.errors import InputError
from stepgrid.results import RUN, is_perplexity

CLEAR_GAIN = 3  # In standard errors. A curve of pure chance gets so far about once in 700 times.


def emergence(
    dataset: xr.Dataset,
    metric: str,
    *,
    rule: str | None = None,
    fraction: float = 0.5,
    threshold: float | None = None,
    alpha: float = 0.05,
    chance: float | None = None,
    higher_is_better: bool | None = None,
    **selectors: Any,
) -> xr.Dataset:
    """The first step from which a curve stays at or past a level.

    Returns `step`, NaN for never; `before`, the checkpoint before it; and the `level`.

    Args:
        rule: "fraction" (the default) puts the level that share of the way from chance to the
            run's best, on a log scale for perplexities. Where errors are known, the run must also end
            three of them better than chance. "threshold" fixes the level, and is implied by giving
            one. "significant" asks for better than chance in a one-sided z-test at `alpha`.
        chance: By default the task's, for accuracies. Where it is unknown, the run's first value.
    """
    rule = rule or ("fraction" if threshold is None else "threshold")
    one_of("fraction", "threshold", "significant")("rule", rule)
    if (rule == "threshold") != (threshold is not None):
        raise InputError("Give a threshold with rule='threshold', and with no other rule.")
    whole, dataset = dataset, selected(dataset, metric, selectors)
    up, errors = sign(whole, metric, higher_is_better), standard_error(dataset, metric)
    if rule == "significant" and errors is None:
        raise InputError(f"{metric} has no standard error to test with. Use another rule.")
    z = NormalDist().inv_cdf(1 - share("alpha", alpha))
    fraction = 1 if fraction == 1 else share("fraction", fraction)

    def one(steps: np.ndarray, values: np.ndarray, error: np.ndarray, chances: np.ndarray) -> Sequence[float]:
        if rule == "significant":
            start = values[0] if np.isnan(chances[0]) else chances[0]
            level = start + up * z * error
            is_past = (up * (values - start) >= z * error) & (up * values > up * start)
        else:
            goal = Level(threshold, fraction, chances[0], up, is_perplexity(metric))
            level, is_past = goal.against(values, error)
        first = len(is_past) - int(np.cumprod(is_past[::-1]).sum())  # Of those that are past to the end.
        if first == len(is_past):
            return np.nan, np.nan, level[-1]
        return steps[first], steps[first - 1] if first else np.nan, level[first]

    baseline = chance_level(dataset, metric) if chance is None else xr.DataArray(float(chance))
    if rule == "fraction":
        errors = errors_against_chance(dataset, metric, baseline)
    found = _per_curve(one, ["step", "before", "level"], dataset[metric], errors, baseline)
    return found.assign_attrs(rule=rule)


@dataclass(frozen=True)
class Level:
    """What a curve has to reach: a threshold, or else a fraction of the way from chance to its best."""

    threshold: float | None
    fraction: float
    chance: float  # If it is NaN, the curve's first value stands in.
    up: int  # 1 if higher is better, and otherwise -1.
    in_logs: bool

    @classmethod
    def of(
        cls,
        one_task: xr.Dataset,
        metric: str,
        threshold: float | None,
        fraction: float,
        chance: float | None,
        higher_is_better: bool | None,
    ) -> "Level":
        check_metric(one_task, metric)
        chance = chance_level(one_task, metric).item() if chance is None else float(chance)
        up = sign(one_task, metric, higher_is_better)
        return cls(threshold, fraction, chance, up, is_perplexity(metric))

    def against(self, values: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The level at each of a curve's values, and whether the value is at or past it."""
        if self.threshold is not None:
            level = np.full(len(values), self.threshold, dtype=float)
            return level, self.up * values >= self.up * level
        start, gains, in_logs = self._gains(values)
        needed = self.fraction * gains.max()
        level = np.full(len(values), start + self.up * needed)
        is_noise = self.clarity(values, errors)[-1] <= CLEAR_GAIN
        return np.exp(level) if in_logs else level, (gains >= needed) & (gains > 0) & ~is_noise

    def clarity(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Each value's gain over the start, in standard errors. NaN where those are not known."""
        with np.errstate(all="ignore"):
            return self._gains(values)[1] / self._errors_of_gains(values, errors)

    def gain_at_the_end(self, values: np.ndarray, errors: np.ndarray) -> tuple[float, float, float]:
        """The last value's gain over the start, its standard error, and the room that there was to gain.

        A share can rise to 1, and a loss can fall to 0. Any other score has as much room as its start's size.
        """
        start, gains, in_logs = self._gains(values)
        is_a_share = self.up > 0 and not in_logs and 0 <= values.min() <= values.max() <= 1
        room = 1 - start if is_a_share else abs(start)
        return gains[-1], self._errors_of_gains(values, errors)[-1], room

    def _errors_of_gains(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        *_, in_logs = self._gains(values)
        with np.errstate(all="ignore"):
            errors = errors / values if in_logs else errors
        of_start = errors[0] if np.isnan(self.chance) and np.isfinite(errors[0]) else 0
        return np.hypot(errors, of_start)

    def _gains(self, values: np.ndarray) -> tuple[float, np.ndarray, bool]:
        """The start, each value's gain over it, and whether both are in logarithms."""
        start = values[0] if np.isnan(self.chance) else self.chance
        in_logs = self.in_logs and min(start, values.min()) > 0
        if in_logs:
            # An untrained model's perplexity can overflow.
            logs = np.log(np.minimum([start, *values], np.finfo(float).max))
            start, values = logs[0], logs[1:]
        return start, self.up * (values - start), in_logs


def errors_against_chance(dataset: xr.Dataset, metric: str, chance: xr.DataArray) -> xr.DataArray:
    """An accuracy's is at least that of guessing. Its own is 0 when a few items all happen to be right."""
    errors = standard_error(dataset, metric)
    errors = xr.DataArray(np.nan) if errors is None else errors
    if not metric.startswith("acc") or "n_items" not in dataset:
        return errors
    of_guessing = (chance * (1 - chance) / dataset["n_items"]).where((chance > 0) & (chance < 1)) ** 0.5
    return xr.ufuncs.fmax(errors, of_guessing)


def decline(
    dataset: xr.Dataset, metric: str, *, higher_is_better: bool | None = None, **selectors: Any
) -> xr.Dataset:
    """How far each run ends below its best: `best_step`, `best`, `last_step`, `last`, `drop` and `z`.

    `z` is the drop over the root of the two checkpoints' summed squared errors. The best was picked
    from many, so a `z` of 2 or 3 also arises by chance.
    """
    whole, dataset = dataset, selected(dataset, metric, selectors)
    up = sign(whole, metric, higher_is_better)

    def one(steps: np.ndarray, values: np.ndarray, errors: np.ndarray) -> Sequence[float]:
        best = (up * values).argmax()
        drop, error = abs(values[best] - values[-1]), np.hypot(errors[best], errors[-1])
        z = 0 if drop == 0 and not np.isnan(error) else drop / error
        return steps[best], values[best], steps[-1], values[-1], drop, z

    names = ["best_step", "best", "last_step", "last", "drop", "z"]
    return _per_curve(one, names, dataset[metric], standard_error(dataset, metric))


def noise(dataset: xr.Dataset, metric: str, *, last: int = 5, **selectors: Any) -> xr.DataArray:
    """Population SD over mean of each run's `last` checkpoints. NaN for a run with fewer."""
    return _endings(selected(dataset, metric, selectors)[metric], last)["noise"]


def signal_to_noise(dataset: xr.Dataset, metric: str, *, last: int = 5, **selectors: Any) -> xr.Dataset:
    """`signal`, the range over the mean of all runs' final scores; each run's `noise`; and their `ratio`."""
    endings = _endings(selected(dataset, metric, selectors)[metric], last)
    final = endings["final"]
    runs = [name for name in RUN if name in final.dims]
    signal = ((final.max(runs) - final.min(runs)) / abs(final.mean(runs))).where(final.count(runs) > 1)
    return xr.Dataset({"signal": signal, "noise": endings["noise"], "ratio": signal / endings["noise"]})


def monotonicity(
    dataset: xr.Dataset, metric: str, *, higher_is_better: bool | None = None, **selectors: Any
) -> xr.DataArray:
    """Kendall's tau-b against step, signed so that 1 is steady improvement. NaN for a flat curve."""
    from scipy.stats import kendalltau

    whole, dataset = dataset, selected(dataset, metric, selectors)
    up = sign(whole, metric, higher_is_better)

    def one(steps: np.ndarray, values: np.ndarray) -> Sequence[float]:
        return [up * kendalltau(steps, values).statistic if len(values) > 1 else np.nan]

    return _per_curve(one, ["monotonicity"], dataset[metric])["monotonicity"]


def _endings(values: xr.DataArray, last: int) -> xr.Dataset:
    last = whole_number("last", last, least=2)

    def one(_: np.ndarray, curve: np.ndarray) -> Sequence[float]:
        tail = curve[-last:]
        return curve[-1], tail.std() / abs(tail.mean()) if len(tail) == last else np.nan

    return _per_curve(one, ["final", "noise"], values)


def _per_curve(
    function: Callable[..., Sequence[float]],
    names: list[str],
    values: xr.DataArray,
    *others: xr.DataArray | None,
) -> xr.Dataset:
    """Call `function(steps, values, *others)` on the measured steps of every curve that has any."""
    values = along(values, "step")
    steps = values["step"].values
    filled = [xr.DataArray(np.nan) if other is None else other for other in others]
    arrays = [values, *(along(other.broadcast_like(values), "step") for other in filled)]

    def block(*parts: np.ndarray) -> np.ndarray:
        measured = ~np.isnan(parts[0])
        results = np.full((*measured.shape[:-1], len(names)), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            for curve in map(tuple, np.argwhere(measured.any(-1))):
                kept = measured[curve]
                results[curve] = function(steps[kept], *(part[curve][kept] for part in parts))
        return results

    return reduced(block, names, "step", *arrays)
