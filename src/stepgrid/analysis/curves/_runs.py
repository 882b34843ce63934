"""Runs compared with each other."""

from collections import defaultdict
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid.analysis._inputs import (
    along,
    reduced,
    scores_in,
    selected,
    selected_in_full,
    share,
    with_all_dimensions,
)
from stepgrid.results import CHECKPOINT, DIMENSIONS
from stepgrid.suites import is_a_shared_start


def seed_spread(
    dataset: xr.Dataset, metric: str, *, confidence: float = 0.95, **selectors: Any
) -> xr.Dataset:
    """Over seeds: `mean`, sample `std`, `median`, `q25`, `q75`, `n_seeds`, and a t-interval for the mean.

    The interval, `ci_low` to `ci_high`, treats the items as fixed, and is NaN for one seed.
    `seed_item_bootstrap` lets them vary too.
    """
    from scipy import stats

    values = along(selected(dataset, metric, selectors)[metric], "seed")
    level = (1 + share("confidence", confidence)) / 2
    names = ["mean", "std", "median", "q25", "q75", "n_seeds", "ci_low", "ci_high"]

    def block(seeds: np.ndarray) -> np.ndarray:
        count = (~np.isnan(seeds)).sum(-1)
        ordered = np.sort(seeds, -1)  # NaN goes last; NumPy's nanquantile loops over cells

        def quantile(q: float) -> np.ndarray:
            at = np.maximum(count - 1, 0)[..., None] * q
            low, high = (np.take_along_axis(ordered, f(at).astype(int), -1) for f in (np.floor, np.ceil))
            return (low + (high - low) * (at % 1))[..., 0]

        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.nansum(seeds, -1) / count
            std = np.sqrt(np.nansum((seeds - mean[..., None]) ** 2, -1) / np.maximum(count - 1, 0))
            half = stats.t.ppf(level, np.arange(-1, seeds.shape[-1]))[count] * std / np.sqrt(count)
        return np.stack([mean, std, *map(quantile, (0.5, 0.25, 0.75)), count, mean - half, mean + half], -1)

    spread = reduced(block, names, "seed", values)
    return spread.assign(n_seeds=spread["n_seeds"].astype(int))


def outlier_runs(
    dataset: xr.Dataset, metric: str, *, threshold: float = 3.5, **selectors: Any
) -> pd.DataFrame:
    """Runs that end far from the other seeds of their model: a row each, with `value` and `z`.

    `z` is the distance from the seeds' median in scaled median absolute deviations, at the last
    step that the most seeds have reached. It takes three seeds or more.
    """
    values = selected_in_full(dataset, [metric], selectors)[metric].compute()
    counts = values.count("seed").values  # [family, size, step, task]
    last = counts.shape[2] - 1 - counts[:, :, ::-1].argmax(2)
    rows = []
    for family, size, task in np.argwhere(counts.max(2) >= 3):
        step = last[family, size, task]
        seeds = values.values[family, size, :, step, task]
        deviations = seeds - np.nanmedian(seeds)
        # Where most seeds are equal the median deviation is 0, and the mean one stands in.
        scale = np.nanmedian(abs(deviations)) / 0.6745 or np.nanmean(abs(deviations)) * 1.2533
        for seed in np.flatnonzero(abs(deviations) > threshold * scale):
            place = zip(DIMENSIONS, (family, size, seed, step, task), strict=True)
            labels = [values[name].values[at] for name, at in place]
            rows.append([*labels, seeds[seed], deviations[seed] / scale])
    return pd.DataFrame(rows, columns=[*DIMENSIONS, "value", "z"])


def twins(dataset: xr.Dataset, metric: str | None = None, **selectors: Any) -> pd.DataFrame:
    """Pairs of checkpoints with identical scores on every task and metric that both have.

    A row has the labels of a checkpoint, those of its earliest twin (`twin_family`, ...), the
    `n_scores` compared, and whether it is `expected`, as it is at steps 0 and 1, unless a step 1
    equals another run's step 0 and not its own. Otherwise it is a sign of mislabelled weights, or of a
    coincidence if there are only a few coarse scores.
    """
    dataset = with_all_dimensions(selected(dataset, metric, selectors))
    names = [metric] if metric else [name for name in scores_in(dataset) if name != "tie_rate"]
    labels, scores = _scores_by_checkpoint(dataset[names])
    measured = ~np.isnan(scores)
    coverage = defaultdict(list)  # The checkpoints that have each set of scores.
    for row in np.flatnonzero(measured.any(1)).tolist():
        coverage[measured[row].tobytes()].append(row)

    pairs: dict[tuple[int, int], int] = {}  # The number of scores compared, by checkpoint and twin.
    for one, other in combinations_with_replacement(coverage.values(), 2):
        both = measured[one[0]] & measured[other[0]]
        if both.any():
            earliest: dict[bytes, int] = {}
            for row in sorted({*one, *other}, key=lambda row: (labels[row][3], row)):
                twin = earliest.setdefault(scores[row, both].tobytes(), row)
                if twin != row and ((measured[row] & measured[twin]) == both).all():
                    pairs[row, twin] = int(both.sum())
    row_of = {checkpoint: row for row, checkpoint in enumerate(labels)}

    def is_expected(row: int, twin: int) -> bool:
        start = row_of.get((*labels[row][:3], 0))
        both = measured[row] & measured[row if start is None else start]
        if start is None or not both.any():
            return is_a_shared_start([labels[row], labels[twin]], [])
        same_start = [labels[start]] if (scores[start, both] == scores[row, both]).all() else []
        return is_a_shared_start([labels[row], labels[twin], *same_start], [labels[row][:3]])

    rows = [[*labels[a], *labels[b], count, is_expected(a, b)] for (a, b), count in sorted(pairs.items())]
    return pd.DataFrame(
        rows, columns=[*CHECKPOINT, *(f"twin_{name}" for name in CHECKPOINT), "n_scores", "expected"]
    )


def _scores_by_checkpoint(dataset: xr.Dataset) -> tuple[list[tuple[Any, ...]], np.ndarray]:
    """The labels of each checkpoint that has any score, and [checkpoint, metric and task]."""
    labels, rows = [], []
    for family, size in product(dataset["family"].values, dataset["size"].values):
        model = dataset.sel(family=family, size=size)
        scores = np.concatenate([values.values for values in model.values()], axis=-1)  # [seed, step, score]
        seeds, steps = np.nonzero(~np.isnan(scores).all(-1))
        places = zip(model["seed"].values[seeds].tolist(), model["step"].values[steps].tolist(), strict=True)
        labels += [(family, size, *place) for place in places]
        rows.append(scores[seeds, steps])
    return labels, np.concatenate(rows)
