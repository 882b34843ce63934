"""Analyses of single items, on the table from `open_items`. They run out of core, and return pandas."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import listing, one_of, whole_number
from stepgrid.analysis._inputs import share
from stepgrid.analysis.items._matrices import CURVE, Matrix, as_dask, matrices
from stepgrid.errors import InputError
from stepgrid.results import DIMENSIONS

_OVER_SEEDS = ["family", "size", "step", "task"]


def learned_at(items: Any, metric: str = "acc") -> pd.DataFrame:
    """For each run and item, the `step` from which it stays right; NaN if it ends wrong.

    Right is a value above one half, so a tie is not.
    """

    def one(matrix: Matrix) -> np.ndarray:
        wrong_later = np.logical_or.accumulate((matrix.values <= 0.5)[::-1])[::-1]
        settled = (matrix.values > 0.5) & ~wrong_later
        return np.where(settled.any(0), matrix.across[settled.argmax(0)], np.nan)

    return _per_item(items, metric, "step", one)


def forgetting_events(items: Any, metric: str = "acc") -> pd.DataFrame:
    """For each run and item, the number of `events`: right, and then wrong at the next checkpoint."""

    def one(matrix: Matrix) -> np.ndarray:
        values = pd.DataFrame(matrix.values).ffill().to_numpy()
        return ((values[:-1] > 0.5) & (values[1:] <= 0.5)).sum(0)

    return _per_item(items, metric, "events", one)


def item_agreement(items: Any, column: str = "choice", *, between: str = "seeds") -> pd.DataFrame:
    """Cohen's `kappa` on the answers chosen, or on another column such as "acc".

    `between` is "seeds", for the mean over all pairs of seeds at each step, or "last_step", for
    each step against its run's last. Kappa is NaN where both sides always give one same answer.
    """
    one_of("seeds", "last_step")("between", between)
    rows: list[tuple[Any, ...]] = []
    if between == "seeds":
        for key, seeds, _, values in matrices(items, _OVER_SEEDS, "seed", column):
            kappas = _kappas(values)[np.triu_indices(len(seeds), 1)]
            known = kappas[~np.isnan(kappas)]
            rows.append((*key, known.mean() if len(known) else np.nan, len(seeds)))
        return pd.DataFrame(rows, columns=[*_OVER_SEEDS, "kappa", "n_seeds"])
    for key, steps, _, values in matrices(items, CURVE, "step", column):
        rows += [(*key, *pair) for pair in zip(steps, _kappas(values)[-1], strict=True)]
    return pd.DataFrame(rows, columns=[*CURVE, "step", "kappa"])[[*DIMENSIONS, "kappa"]]


def paired_comparison(
    items: Any, metric: str = "acc", *, a: Mapping[str, Any], b: Mapping[str, Any], confidence: float = 0.95
) -> pd.DataFrame:
    """`a` minus `b` on the items that both have, with a paired t-interval and test.

    `a` and `b` give values to the same labels: `a={"step": 143000}, b={"step": 8000}`. There is a
    row for each combination of the labels that they leave open.
    """
    from scipy import stats

    if not a or set(a) != set(b) or not set(a) <= set(DIMENSIONS[:-1]) or a == b:
        raise InputError(
            f"a and b must give different values to the same labels, among {listing(DIMENSIONS[:-1])}."
        )
    for step in (side["step"] for side in (a, b) if "step" in side):
        whole_number("step", step)
    level = (1 + share("confidence", confidence)) / 2
    keys = [name for name in DIMENSIONS if name not in a]
    table = as_dask(items, [*DIMENSIONS, "doc_id", metric])
    sides = table.map_partitions(partial(_sides, a=dict(a), b=dict(b)))
    rows = []
    for key, present, _, values in matrices(sides, keys, "side", metric):
        both = ~np.isnan(values).any(0)
        if len(present) == 2 and both.any():
            first, second = values[:, both]
            count, mean = len(first), (first - second).mean()
            error = (first - second).std(ddof=1) / np.sqrt(count) if count > 1 else np.nan
            half = stats.t.ppf(level, count - 1) * error
            p = 2 * stats.t.sf(abs(mean) / error, count - 1) if error else float(mean == 0)
            rows.append((*key, first.mean(), second.mean(), mean, mean - half, mean + half, p, count))
    if not rows:
        raise InputError(f"{dict(a)} and {dict(b)} have no items in common. Check both against the labels.")
    return pd.DataFrame(
        rows, columns=[*keys, "a", "b", "difference", "ci_low", "ci_high", "p_value", "n_items"]
    )


def seed_item_bootstrap(
    items: Any, metric: str = "acc", *, draws: int = 1000, confidence: float = 0.95, random_seed: int = 0
) -> pd.DataFrame:
    """The `mean` over seeds and items, with an interval from resampling both (the Multi-Bootstrap).

    Only items that every seed has are used. With few seeds, percentiles of the draws would be too
    narrow. So the interval is a t-interval on their `stderr`, with the seeds' share of the variance
    scaled by n / (n - 1), and Satterthwaite's degrees of freedom.
    """
    from scipy import stats

    level, draws = (1 + share("confidence", confidence)) / 2, whole_number("draws", draws, least=2)

    @lru_cache(maxsize=4)
    def weights(axis: int, count: int) -> np.ndarray:
        generator = np.random.default_rng([random_seed, axis])
        rows = [np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(draws)]
        return np.array(rows, dtype=np.float32) / count

    rows = []
    for key, _, _, values in matrices(items, _OVER_SEEDS, "seed", metric):
        values = values[:, ~np.isnan(values).any(0)]
        seeds, count = values.shape
        mean = values.mean() if values.size else np.nan
        error = half = np.nan
        if count > 1:
            by_seed = weights(1, count) @ (values - mean).T.astype(np.float32)  # [draw, seed]
            spare = max(seeds - 1, 1)
            of_seeds = values.mean(1).var() / spare
            variance = float((by_seed * weights(0, seeds)).sum(1).var(ddof=1)) + of_seeds / seeds
            doubt = of_seeds**2 / spare + (variance - of_seeds) ** 2 / (count - 1)
            error = np.sqrt(variance)
            if error:
                freedom = max(spare, variance**2 / doubt) if seeds > 1 else count - 1
                half = error * stats.t.ppf(level, freedom)
            else:
                half = 0.0
        rows.append((*key, mean, error, mean - half, mean + half, seeds, count))
    return pd.DataFrame(
        rows, columns=[*_OVER_SEEDS, "mean", "stderr", "ci_low", "ci_high", "n_seeds", "n_items"]
    )


def _per_item(items: Any, metric: str, name: str, function: Callable[[Matrix], np.ndarray]) -> pd.DataFrame:
    found = [(m.key, m.doc_ids, function(m)) for m in matrices(items, CURVE, "step", metric)]
    keys, doc_ids, values = zip(*found, strict=True)
    labels = pd.DataFrame(keys, columns=CURVE).astype(dict.fromkeys(["family", "size", "task"], "category"))
    labels = labels.take(np.repeat(np.arange(len(keys)), list(map(len, doc_ids)))).reset_index(drop=True)
    return labels.assign(doc_id=np.concatenate(doc_ids), **{name: np.concatenate(values)})


def _kappas(values: np.ndarray) -> np.ndarray:
    """[rater, rater], each pair over the items that both rated."""
    rated = (~np.isnan(values)).astype(float)
    answers = pd.unique(values[rated > 0])
    if len(answers) > 1000:
        raise InputError("Kappa needs a column of a few categories, such as 'choice' or 'acc'.")
    count = rated @ rated.T
    same, by_chance = np.zeros_like(count), np.zeros_like(count)
    for answer in answers:
        chose = (values == answer).astype(float)
        same += chose @ chose.T
        by_chance += (chose @ rated.T) * (rated @ chose.T)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (same * count - by_chance) / (count**2 - by_chance)


def _sides(part: pd.DataFrame, a: dict[str, Any], b: dict[str, Any]) -> pd.DataFrame:
    in_a, in_b = (
        np.logical_and.reduce([(part[k] == v).to_numpy(bool) for k, v in side.items()]) for side in (a, b)
    )
    return part.assign(side=in_b.astype(int))[in_a | in_b]
