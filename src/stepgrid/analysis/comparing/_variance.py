"""How much of a score is chance: the seed, the choice of items, and the checkpoint."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import whole_number
from stepgrid.analysis._inputs import share
from stepgrid.analysis.comparing._difference import MeanSquares, Variance, degrees_of_freedom
from stepgrid.analysis.comparing._scores import ScoresByCell
from stepgrid.analysis.comparing._sides import Side, sides_of
from stepgrid.errors import InputError
from stepgrid.results import is_perplexity

_LATE = 0.8  # From this share of a run on, its curve is mostly noise.


def variance_components(
    items: Any, metric: str = "acc", *, last: int | None = None, cluster: str | None = None
) -> pd.DataFrame:
    """By model and task, the variances due to `seed`, `item` and `checkpoint`, and the `residual`.

    They come from an analysis of variance of the late checkpoints that all seeds have. One that cannot be
    told, such as `seed` from one run, is NaN. `stderr` is that of the `mean`, over all three. For a
    perplexity, all are of its logarithm.

    Args:
        items: The table from `open_items`.
        last: How many checkpoints to use. By default, those in the last fifth of the steps. Whatever is
            still being learned among them counts as variance.
        cluster: As in `paired_comparison`. `item` is then the variance of clusters.
    """
    scores = ScoresByCell(items, metric, cluster)
    by_model: dict[tuple[str, str, str], list[Side]] = defaultdict(list)
    for side in sides_of(scores.cells):
        by_model[side.family, side.size, side.task] += [] if side.left_out else [side]
    last = None if last is None else whole_number("last", last, least=1)
    late = {model: _late(sides, last, model) for model, sides in by_model.items()}
    requests = [sorted(cell for side in sides for cell in side.cells) for sides in late.values()]
    rows = []
    for (model, sides), found in zip(late.items(), scores.gather(requests), strict=True):
        if not found.values.size:
            raise InputError(f"The cells of {model[2]} have no items in common. Evaluate all on the same.")
        table = found.by_cluster().reshape(len(sides[0].seeds), len(sides), -1)
        counts = {"n_seeds": len(table), "n_items": found.values.shape[1], "n_checkpoints": len(sides)}
        labels = dict(zip(["family", "size", "task"], model, strict=True))
        rows.append(labels | _components(table) | counts | {"first_step": sides[0].step})
    return pd.DataFrame(rows)


def _late(sides: list[Side], last: int | None, model: tuple[str, str, str]) -> list[Side]:
    if not sides:
        raise InputError(
            f"The seeds of {model[0]} have no step in common on {model[2]}. Select some that have."
        )
    return sides[-last:] if last else [side for side in sides if side.step >= _LATE * sides[-1].step]


def _components(table: np.ndarray) -> dict[str, float]:
    """`table` is [seed, checkpoint, item]. Each checkpoint belongs to one seed."""
    n_seeds, n_checkpoints, n_items = table.shape
    between = MeanSquares.of(table.mean(1))
    of_checkpoints, _, noise = np.mean([MeanSquares.of(run) for run in table], axis=0)
    checkpoint = (of_checkpoints - np.nan_to_num(noise)) / n_items
    shared = np.nan_to_num(between.residual if n_seeds > 1 else noise / n_checkpoints)
    residual = shared + np.nan_to_num(noise) * (1 - 1 / n_checkpoints)
    variances = {
        "seed": (between.seed - shared) / n_items - np.nan_to_num(checkpoint) / n_checkpoints,
        "item": (between.item - shared) / n_seeds,
        "checkpoint": checkpoint,
        "residual": np.nan if np.isnan([between.residual, noise]).all() else residual,
    }
    variances = {name: np.maximum(value, 0) for name, value in variances.items()}
    of_runs = between.seed / n_items / n_seeds if n_seeds > 1 else of_checkpoints / n_items / n_checkpoints
    parts = np.array([of_runs, variances["item"] / n_items])
    return variances | {
        "mean": table.mean(),
        "stderr": np.nan if np.isnan(parts).all() else np.nansum(parts) ** 0.5,
    }


def seed_item_bootstrap(
    items: Any, metric: str = "acc", *, draws: int = 1000, confidence: float = 0.95, random_seed: int = 0
) -> pd.DataFrame:
    """The `mean` over seeds and items, with an interval from resampling both (the Multi-Bootstrap).

    Only items that every seed has are used, and a loss is pooled by token. With few seeds, percentiles of the
    draws would be too narrow. So the interval is a t-interval on their `stderr`, with the seeds' share of
    the variance scaled by n / (n - 1), and degrees of freedom as in `paired_comparison`.
    """
    from scipy import stats

    level, draws = (1 + share("confidence", confidence)) / 2, whole_number("draws", draws, least=2)

    @lru_cache(maxsize=4)
    def weights(axis: int, count: int) -> np.ndarray:
        generator = np.random.default_rng([random_seed, axis])
        rows = [np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(draws)]
        return np.array(rows, dtype=np.float32) / count

    scores = ScoresByCell(items, metric)
    sides, rows = sides_of(scores.cells), []
    for side, found in zip(sides, scores.gather([side.cells for side in sides]), strict=True):
        seeds, count = found.values.shape
        mean = error = half = np.nan
        if count:
            values = found.by_cluster()
            mean = values.mean()
        if count > 1:
            by_seed = weights(1, count) @ (values - mean).T.astype(np.float32)  # [draw, seed]
            of_seeds = Variance(values.mean(1).var() / max(seeds - 1, 1), max(seeds - 1, 1))
            variance = float((by_seed * weights(0, seeds)).sum(1).var(ddof=1)) + of_seeds.value / seeds
            of_items = Variance(max(variance - of_seeds.value, 0), count - 1)
            error = np.sqrt(variance)
            half = error * stats.t.ppf(level, degrees_of_freedom([of_seeds, of_items]))
        low, high = mean - half, mean + half
        if is_perplexity(metric):
            mean, error, low, high = np.exp(mean), np.exp(mean) * error, np.exp(low), np.exp(high)
        rows.append((side.family, side.size, side.step, side.task, mean, error, low, high, seeds, count))
    columns = ["family", "size", "step", "task", "mean", "stderr", "ci_low", "ci_high", "n_seeds", "n_items"]
    return pd.DataFrame(rows, columns=columns)
