"""Analyses of single items, on the table from `open_items`. They run out of core, and return pandas."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import one_of
from stepgrid.analysis.items._matrices import CURVE, Matrix, matrices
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
