"""How a metric follows from its items: a mean in which each counts once, or by its tokens, words or bytes.

A perplexity is the exponential of such a mean. A metric of a whole corpus, such as BLEU, is none at all.
"""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.results._names import is_score

# By metric, the count that each item is weighted by. None marks a metric of a whole corpus.
Pooling = dict[str, str | None]
BY_ITEM = "n_items"

_COUNTS = {
    "loss": "n_tokens",
    "bits_per_token": "n_tokens",
    "bits_per_byte": "n_bytes",
    "byte_perplexity": "n_bytes",
    "word_perplexity": "n_words",
}
_FROM_LOSS = {"perplexity": 1, "bits_per_token": 1 / math.log(2)}  # These have no column of their own.
_OF_A_CORPUS = re.compile(r"(sacre)?(bleu|chrf(\+\+)?|ter)(_(?!max|acc|diff).+)?", re.IGNORECASE)
_OF_A_CLASSIFIER = re.compile(r"((macro|micro|weighted)_)?(f1|mcc)(_.+)?", re.IGNORECASE)


def is_perplexity(metric: str) -> bool:
    """It is the exponential of a loss, so it is averaged and drawn in logarithms."""
    return ("perplexity" in metric.lower() or "ppl" in metric.lower().split("_")) and "_stderr" not in metric


def usual_count(metric: str, others: Collection[str], *, has_column: bool = False) -> str | None:
    """By its name, given the task's other metrics. An F1 that the items have is each item's own."""
    if _OF_A_CORPUS.fullmatch(metric) or (_OF_A_CLASSIFIER.fullmatch(metric) and not has_column):
        return None
    return _COUNTS.get("loss" if metric == "perplexity" and "loss" in others else metric, BY_ITEM)


def unusual_pooling(cells: pd.DataFrame) -> dict[str, Pooling]:
    """By task, where the records say otherwise than the metrics' names would.

    Any score may equal the mean of its items by chance, so one cell that says otherwise outweighs the rest.
    """
    found: dict[str, Pooling] = {}
    for task, text in cells[["task", "pooling"]].drop_duplicates().itertuples(index=False):
        of_task = found.setdefault(task, {})
        for metric, count in json.loads(text or "{}").items():
            if of_task.get(metric, "") not in (None, BY_ITEM) or count is None:
                of_task[metric] = count
    unusual = {
        task: {metric: count for metric, count in of_task.items() if count != usual_count(metric, of_task)}
        for task, of_task in found.items()
    }
    return {task: of_task for task, of_task in unusual.items() if of_task}


def columns_for(metric: str) -> list[str]:
    """Those of the items that `weighted_values` reads, if they are there."""
    if metric in _FROM_LOSS or metric == "loss":
        return [metric, "loss", "n_tokens"]
    return [metric, _COUNTS[metric], "loss", "n_tokens", "loglikelihoods"] if metric in _COUNTS else [metric]


def has_values(items: Any, metric: str) -> bool:
    """Whether a pandas or Dask table has a column that `weighted_values` can take values from."""
    return metric in items.columns or (metric in _FROM_LOSS and "loss" in items.columns)


def weighted_values(items: pd.DataFrame, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Each item's value and its usual weight. The values of a perplexity are its logarithms."""
    with np.errstate(all="ignore"):
        values = _numbers(items, metric)
        values = np.log(values) if is_perplexity(metric) else values
        weights = _numbers(items, _COUNTS.get(metric, ""))
        if metric in _FROM_LOSS:
            values = np.where(np.isnan(values), _FROM_LOSS[metric] * _numbers(items, "loss"), values)
            weights = _numbers(items, "n_tokens")
        elif _COUNTS.get(metric) in ("n_words", "n_bytes") and (np.isnan(weights) & ~np.isnan(values)).any():
            nats_each = values * math.log(2) if metric == "bits_per_byte" else values
            weights = np.where(np.isnan(weights), np.round(_nats(items) / nats_each), weights)
    return values, np.where(np.isfinite(weights), weights, 1)


def _nats(items: pd.DataFrame) -> np.ndarray:
    """Each document's whole loss. lm-eval gives that and the loss a word or byte, but not their number."""
    nats = _numbers(items, "loss") * _numbers(items, "n_tokens")
    if "loglikelihoods" in items:
        firsts = [row[0] if np.ndim(row) and len(row) else np.nan for row in items["loglikelihoods"].tolist()]
        nats = np.where(np.isnan(nats), -np.array(firsts, dtype=float), nats)
    return nats


def _numbers(items: pd.DataFrame, name: str) -> np.ndarray:
    if name not in items or not pd.api.types.is_numeric_dtype(items[name]):
        return np.full(len(items), np.nan)
    return items[name].to_numpy(float, na_value=np.nan)


def summarise_items(metrics: Mapping[str, float], table: pa.Table) -> tuple[Pooling, dict[str, float]]:
    """How each of a cell's metrics is found to follow from its items, and the errors and counts that adds."""
    needed = {name for metric in metrics for name in columns_for(metric)}
    names = [c.name for c in table.schema if pa.types.is_primitive(c.type) or c.name in needed]
    items = pd.DataFrame({name: table[name].to_numpy() for name in names if name != "doc_id"}, copy=False)
    pooling: Pooling = {}
    added: dict[str, float] = {}
    for metric, value in metrics.items():
        if not is_score(metric) or not math.isfinite(value):
            continue
        pooling[metric], found = _summary(items, metric, value)
        added |= found
    has_error = {name.replace("_stderr", "", 1) for name in metrics if "_stderr" in name}
    taken = {*metrics, *(f"{name}_stderr" for name in has_error), BY_ITEM}
    return pooling, {name: float(x) for name, x in added.items() if name not in taken and math.isfinite(x)}


def _summary(items: pd.DataFrame, metric: str, value: float) -> tuple[str | None, dict[str, float]]:
    values, weights = weighted_values(items, metric)
    is_known = ~np.isnan(values)
    if not is_known.any():  # Its items may be under another name, such as `correct` for `acc`.
        means = items.mean(numeric_only=True)
        is_a_mean = usual_count(metric, ()) is not None and any(_is_close(mean, value) for mean in means)
        return BY_ITEM if is_a_mean else None, {}
    values, weights = values[is_known], weights[is_known]
    candidates = {BY_ITEM: np.ones(len(values))}
    count = usual_count(metric, items) or BY_ITEM
    if count in items or (weights != 1).any():
        candidates = {count: weights} | candidates
    for count, weights in candidates.items():
        mean, error = _mean_and_error(values, weights, in_logs=is_perplexity(metric))
        if _is_close(mean, value):
            return count, {f"{metric}_stderr": error, count: weights.sum()}
    return None, {}


def _mean_and_error(values: np.ndarray, weights: np.ndarray, *, in_logs: bool) -> tuple[Any, Any]:
    """The error is that of a ratio of two sums over independent items, by the delta method."""
    with np.errstate(all="ignore"):
        mean = (weights * values).sum() / weights.sum()
        deviations = weights * (values - mean) / weights.mean()
        error = (
            np.sqrt((deviations**2).sum() / (len(values) - 1) / len(values)) if len(values) > 1 else np.nan
        )
        return (np.exp(mean), np.exp(mean) * error) if in_logs else (mean, error)


def _is_close(one: float, other: float) -> bool:
    """A user's measure may have averaged in float32."""
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-7)
