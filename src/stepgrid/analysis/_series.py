"""Curves as they are drawn, in a plot or the report: one for each model, over its seeds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from stepgrid.analysis._inputs import mean_over_seeds


@dataclass(frozen=True)
class Curve:
    family: int
    size: int
    x: np.ndarray
    mean: np.ndarray  # NaN, and so a gap, where cells failed or are pending
    low: np.ndarray  # over seeds
    high: np.ndarray

    @property
    def model(self) -> tuple[int, int]:
        return self.family, self.size


def curves(dataset: xr.Dataset, metric: str, x: str = "step") -> Iterator[list[Curve]]:
    """Those of each task in turn. The Dataset has all five dimensions."""
    values = dataset[metric].values
    present = ~np.isnan(values)
    # A step that a run does not have is no gap.
    expected = (
        present | np.isin(dataset["status"].values, ["failed", "pending"]) if "status" in dataset else present
    )
    axis = dataset[x].broadcast_like(dataset[metric].isel(seed=0, task=0, drop=True)).values
    means = mean_over_seeds(dataset[metric]).values
    summaries = means, np.fmin.reduce(values, 2), np.fmax.reduce(values, 2)
    for task in range(values.shape[-1]):
        own = []
        for family, size in np.argwhere(present[..., task].any((2, 3))).tolist():
            steps = expected[family, size, :, :, task].any(0)
            own.append(
                Curve(
                    family,
                    size,
                    axis[family, size, steps],
                    *(s[family, size, steps, task] for s in summaries),
                )
            )
        yield own
