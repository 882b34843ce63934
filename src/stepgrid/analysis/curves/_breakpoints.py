"""Where a curve breaks: the checkpoints between which it jumps or changes its slope."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import one_of, real
from stepgrid.analysis._inputs import selected, with_all_dimensions
from stepgrid.errors import InputError
from stepgrid.results import RUN, is_perplexity

# In units of ln n. benchmarks/breakpoints.py calibrates the first.
_PENALTIES = {"smooth": 4.0, "constant": 2.0}
_MOST_POINTS = 2000  # The smooth trend's matrices grow with the square of this.
_LEAST_POINTS = {"smooth": 3, "constant": 2}  # Of a segment.
_SCALES = (0.15, 0.25, 0.4, 0.7, 1.2, 2.0)  # The decades of steps over which a smooth trend may bend.
_STRENGTHS = np.logspace(-2, 8, 21)  # The variance of its bending, over that of the noise.
_BREAK_STRENGTHS = (1e1, 1e2, 1e3, 1e4, 1e6)  # Likewise, of a jump and of a change of slope.


def breakpoints(
    dataset: xr.Dataset,
    metric: str,
    *,
    segments: str = "smooth",
    penalty: float | None = None,
    **selectors: Any,
) -> pd.DataFrame:
    """A row for each break in each curve: the first `step` after it, and the checkpoint `before` it.

    Args:
        segments: "smooth" finds the jumps and corners that no smooth curve against log step explains,
            given the curve's own noise. "constant" cuts the standardised curve into level stretches with
            the least squared error, and so makes stairs of a trend.
        penalty: What a break must gain, in units of the log of the number of checkpoints. It is 4 for
            "smooth" and 2 for "constant". A higher one finds fewer.
        **selectors: Labels, such as `task="blimp"`.
    """
    one_of(*_PENALTIES)("segments", segments)
    penalty = _PENALTIES[segments] if penalty is None else real(0)("penalty", penalty)
    values = with_all_dimensions(selected(dataset, metric, selectors)[[metric]])[metric]
    values = values.transpose(*RUN, "task", "step").compute()
    rows = []
    for place in np.argwhere(values.notnull().any("step").values):
        labels = [values[name].values[at] for name, at in zip(values.dims, place, strict=False)]
        curve = values.values[*place]
        curve = np.log(curve) if is_perplexity(metric) and not (curve <= 0).any() else curve
        steps, curve = values["step"].values[np.isfinite(curve)], curve[np.isfinite(curve)]
        if len(curve) < 2 * _LEAST_POINTS[segments] or not np.ptp(curve):
            continue
        if segments == "smooth" and len(curve) > _MOST_POINTS:
            raise InputError(
                f"A curve has {len(curve):,} points, and breakpoints can take {_MOST_POINTS:,}. Thin it, as "
                f"with ds.isel(step=slice(None, None, {math.ceil(len(curve) / _MOST_POINTS)}))."
            )
        curve, cost = (curve - curve.mean()) / curve.std(), penalty * math.log(len(curve))
        starts = level_breaks(curve, cost) if segments == "constant" else _smooth_breaks(steps, curve, cost)
        rows += [(*labels, steps[start - 1], steps[start]) for start in starts]
    return pd.DataFrame(rows, columns=[*RUN, "task", "before", "step"])


def level_breaks(curve: np.ndarray, cost: float) -> list[int]:
    """Where each later segment starts. Dynamic programming finds the least squared error plus costs."""
    count, least = len(curve), _LEAST_POINTS["constant"]
    sums, squares = (np.append(0, np.cumsum(values)) for values in (curve, curve**2))
    best, last_start = np.append(0, np.full(count, np.inf)), np.zeros(count + 1, int)  # Of each prefix.
    for stop in range(least, count + 1):
        starts = np.arange(stop - least + 1)
        errors = squares[stop] - squares[starts] - (sums[stop] - sums[starts]) ** 2 / (stop - starts)
        totals = best[starts] + errors + cost
        last_start[stop], best[stop] = totals.argmin(), totals.min()
    breaks = [count]
    while last_start[breaks[0]]:
        breaks.insert(0, int(last_start[breaks[0]]))
    return breaks[:-1]


def _smooth_breaks(steps: np.ndarray, curve: np.ndarray, cost: float) -> list[int]:
    """Add the likeliest break for as long as that gains more than its cost."""
    trend, least, breaks = _trend_for(tuple(steps.tolist())), _LEAST_POINTS["smooth"], list[int]()
    while True:
        without, with_each = trend.deviances(curve, breaks)
        for start in 0, *breaks, len(curve):
            with_each[max(0, start - least + 1) : start + least] = np.inf
        if not without - with_each.min() > cost:
            return sorted(breaks)
        breaks.append(int(with_each.argmin()))


class _Trend:
    """A curve as a line against log step, plus smooth bending (a Gaussian process), plus noise."""

    def __init__(self, steps: np.ndarray) -> None:
        shift = steps[steps > 0].min() if steps[0] == 0 else 0  # Step 0 has no log.
        x = np.log10(steps + shift)
        self._line = np.stack([np.ones_like(x), x], 1)
        distances = x[:, None] - x
        self._kernels = [np.linalg.eigh(np.exp(-0.5 * (distances / scale) ** 2)) for scale in _SCALES]
        self._jumps = (distances >= 0).astype(float)  # [checkpoint, break]
        self._corners = np.maximum(distances, 0)

    def deviances(self, curve: np.ndarray, breaks: Sequence[int]) -> tuple[float, np.ndarray]:
        """Minus twice the restricted log-likelihood: with these breaks, and with one more at each place."""
        known = np.hstack([self._line, self._jumps[:, breaks], self._corners[:, breaks]])
        freedom = len(curve) - known.shape[1]
        without, with_each = np.inf, np.full(len(curve), np.inf)
        for variances, axes in self._kernels if freedom > 2 else ():
            rotated = [axes.T @ part for part in (known, curve[:, None], self._jumps, self._corners)]
            for strength in _STRENGTHS:
                spreads = np.sqrt(1 + strength * np.maximum(variances, 0))[:, None]
                basis, triangle = np.linalg.qr(rotated[0] / spreads)
                scaled = [part / spreads for part in rotated[1:]]
                left, jumps, corners = (part - basis @ (basis.T @ part) for part in scaled)
                volume = 2 * np.log(spreads).sum() + 2 * np.log(abs(triangle.diagonal())).sum()
                error = (left**2).sum() + 1e-12
                without = min(without, freedom * np.log(error) + volume)
                explained, added_volume = _explained_by_a_break(left, jumps, corners)
                by_strength = freedom * np.log(np.maximum(error - explained, 1e-12)) + volume + added_volume
                with_each = np.minimum(with_each, by_strength.min(0))
        return without, with_each


def _explained_by_a_break(
    left: np.ndarray, jumps: np.ndarray, corners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression of what is `left` on each break's two columns. Both results are [strength, break]."""
    ridge = 1 / np.array(_BREAK_STRENGTHS)[:, None]
    a, b, c = (jumps**2).sum(0) + ridge, (jumps * corners).sum(0), (corners**2).sum(0) + ridge
    u, v, determinant = (left * jumps).sum(0), (left * corners).sum(0), a * c - b**2
    return (c * u**2 - 2 * b * u * v + a * v**2) / determinant, np.log(determinant / ridge**2)


@lru_cache(maxsize=4)
def _trend_for(steps: tuple[int, ...]) -> _Trend:
    return _Trend(np.array(steps, dtype=float))
