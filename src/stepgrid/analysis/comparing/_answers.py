"""`paired_comparison`: a row of numbers for each comparison, and a sentence that says what they show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import counted, listing
from stepgrid.analysis._inputs import direction, is_a_skill, share
from stepgrid.analysis.comparing._difference import Difference
from stepgrid.analysis.comparing._scores import ScoresByCell
from stepgrid.analysis.comparing._sides import Pair, Side, pairs_of
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED, hyperparameter_columns, model_name, split_family
from stepgrid.results import directions_of, is_perplexity, usual_count


def paired_comparison(
    items: Any,
    metric: str = "acc",
    *,
    a: Mapping[str, Any],
    b: Mapping[str, Any],
    cluster: str | None = None,
    confidence: float = 0.95,
    pair_seeds: bool | None = None,
    higher_is_better: bool | None = None,
) -> pd.DataFrame:
    """`a` minus `b` on the items that both have, with an interval over both seeds and items.

    A side's seeds are pooled as a random sample. Every other combination of the labels that `a` and `b`
    leave open gets a row. Its `answer` is a sentence, and `better` is "a", "b", or empty if there is no
    telling. A gap `is_clear` by `p_adjusted`, which is `p_value` after Holm's correction for all the rows.
    `detectable` is the least gap that a row, taken alone, would find four times in five.

    Args:
        items: The table from `open_items`. A Dataset will do where there are no items, but tells less.
        a, b: Labels or hyperparameters, such as `{"lr": 3e-4}` or `{"size": "70m", "step": "last"}`.
        cluster: A column that is the same for items that are not independent, such as their passage.
        pair_seeds: Whether to compare each seed with itself, as suits runs that share their start or their
            order of data. By default, only for two steps of one model, or a model and its transform.
        higher_is_better: Needed only if the metric's name does not tell.
    """
    confidence, scores = share("confidence", confidence), ScoresByCell(items, metric, cluster)
    if higher_is_better is None and isinstance(items, xr.Dataset):
        up = direction(items, metric)
    else:
        higher = directions_of([metric], {metric: higher_is_better}).get(metric)
        up = 0 if higher is None else 1 if higher else -1
    if higher_is_better is None and not is_a_skill(metric):
        up = 0
    pairs = pairs_of(scores.cells, a, b, pair_seeds)
    found = zip(pairs, differences_of(scores, pairs), strict=True)
    return as_table([Comparison(pair, metric, up, difference) for pair, difference in found], confidence)


def differences_of(scores: ScoresByCell, pairs: Sequence[Pair]) -> Iterator[Difference]:
    for pair, found in zip(
        pairs, scores.gather([pair.a.cells + pair.b.cells for pair in pairs]), strict=True
    ):
        if not found.values.size:
            raise InputError(
                f"{listing(_names(pair)[:2])} have no items in common on {pair.a.task}. Evaluate all their "
                "seeds on the same items."
            )
        tokens = [weights.sum(1).mean() for weights in np.split(found.weights, [len(pair.a.seeds)])]
        if usual_count(scores.metric, ["loss"]) == "n_tokens" and not math.isclose(*tokens):
            raise InputError(
                f"The two sides cut {pair.a.task} into different tokens, so its {scores.metric} cannot be "
                "compared. Compare bits_per_byte."
            )
        yield Difference.of(pair, found, in_logs=is_perplexity(scores.metric))


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    metric: str
    up: int  # 1 if higher is better, -1 if lower is, and 0 if that is not known.
    difference: Difference


def as_table(
    comparisons: Sequence[Comparison], confidence: float, n_tests: int | None = None
) -> pd.DataFrame:
    """`n_tests` counts the comparisons that these were picked from, if there were more."""
    p_values = np.array([comparison.difference.p_value for comparison in comparisons])
    n_tests = n_tests or int(np.isfinite(p_values).sum())
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (n_tests - np.arange(len(order)))).clip(max=1)
    rows = [_row(each, p, confidence, n_tests) for each, p in zip(comparisons, adjusted, strict=True)]
    table = pd.DataFrame(rows)
    if "family" in table:
        table = table.assign(**hyperparameter_columns(table["family"].tolist(), taken=table.columns))
    return table


def _row(comparison: Comparison, p_adjusted: float, confidence: float, n_tests: int) -> dict[str, Any]:
    pair, found = comparison.pair, comparison.difference
    with np.errstate(all="ignore"):
        (a, b), (low, high) = found.scores, found.interval(confidence)
        gap, stderr, detectable = a - b, found.stderr, found.detectable(confidence)
    is_clear = p_adjusted < 1 - confidence
    name_a, name_b, _ = _names(pair)
    row = {
        **pair.labels,
        "a": a,
        "b": b,
        "difference": gap,
        "ci_low": low,
        "ci_high": high,
        "p_value": found.p_value,
        "n_items": found.n_items,
        "n_seeds_a": len(pair.a.seeds),
        "n_seeds_b": len(pair.b.seeds),
        "stderr": stderr,
        "p_adjusted": p_adjusted,
        "detectable": detectable,
        "is_clear": bool(is_clear),
        "better": ("a" if gap * comparison.up > 0 else "b") if is_clear and comparison.up else "",
        "metric": comparison.metric,
        "name_a": name_a,
        "name_b": name_b,
    }
    return row | {"answer": _answer(comparison, row, confidence, n_tests)}


def _names(pair: Pair) -> tuple[str, str, str]:
    """Each side by what tells it from the other, and then what they share."""
    a, b = pair.a, pair.b
    (name_a, of_a), (name_b, of_b) = split_family(a.family), split_family(b.family)
    by_hyperparameters = name_a == name_b and of_a.keys() == of_b.keys()
    are_seeds_all = (a.family, a.size, a.step) == (b.family, b.size, b.step)
    are_other_seeds = (a.family, a.size) == (b.family, b.size) and set(a.seeds).isdisjoint(b.seeds)

    def name(side: Side, own: Mapping[str, str]) -> str:
        differing = ",".join(f"{key}={value}" for key, value in own.items() if of_a.get(key) != of_b.get(key))
        parts = [differing if by_hyperparameters else side.family, side.size * (a.size != b.size)]
        if are_seeds_all or are_other_seeds:
            parts.append(f"seed{'s' * (len(side.seeds) > 1)} {'+'.join(map(str, side.seeds))}")
        model = " ".join(filter(None, parts))
        return f"{model} at step {side.step:,}".removeprefix(" at ") if a.step != b.step else model

    same = ",".join(f"{key}={value}" for key, value in of_a.items() if of_b.get(key) == value)
    family = (f"{name_a}[{same}]" if same else name_a) if by_hyperparameters else UNNAMED
    shared = model_name(family, a.size if a.size == b.size else UNNAMED)
    context = "" if shared == "model" else f", for {shared}"
    return name(a, of_a), name(b, of_b), context + (f" at step {a.step:,}" if a.step == b.step else "")


def _answer(comparison: Comparison, row: Mapping[str, Any], confidence: float, n_tests: int) -> str:
    pair, metric = comparison.pair, comparison.metric
    name_a, name_b, context = _names(pair)
    where = f"{'Here' if pair.a.task == UNNAMED else f'On {pair.a.task}'}{context},"
    quality = "better" if comparison.up else "higher"
    a, b = _apart(row["a"], row["b"])
    if diverged := [name for name, side in ((name_a, "a"), (name_b, "b")) if not math.isfinite(row[side])]:
        which = " and ".join(diverged)
        return f"{where} {which} diverged: the {metric} of a run is not finite, so there is no gap to test."
    if math.isnan(row["p_value"]):
        question = f"whether {name_a} or {name_b} has the {quality} {metric} ({a} against {b})"
        claim = f"{where} one cannot tell {question}: each side is one score, with no error."
        return " ".join([claim, *_left_out(pair)])
    interval = f"{confidence * 100:g}% interval {row['ci_low']:+.3g} to {row['ci_high']:+.3g}"
    sample = _sample(pair, comparison.difference)
    gap = f"a difference of {row['difference']:+.3g} ({interval})"
    numbers = f"{name_a} has {a} and {name_b} has {b}, {gap} over {sample}"
    if row["is_clear"]:
        winner = name_a if row["difference"] * (comparison.up or 1) > 0 else name_b
        claim = f"{where} {winner} has the {quality} {metric}: {numbers}."
    else:
        claim = f"{where} one cannot tell which has the {quality} {metric}: {numbers}."
        if row["p_value"] < 1 - confidence:
            claim += f" Among {n_tests:,} comparisons, that could be chance."
        elif row["detectable"]:
            at_least = "at least" if n_tests > 1 else "about"
            claim += f" A gap would have to be {at_least} {row['detectable']:.2g} to show reliably."
    return " ".join([claim, *_reservations(pair, comparison.difference)])


def _apart(a: float, b: float) -> tuple[str, str]:
    """With enough digits to differ, if they do."""
    digits = next((count for count in range(4, 8) if f"{a:.{count}g}" != f"{b:.{count}g}"), 4)
    return f"{a:.{digits}g}", f"{b:.{digits}g}"


def _sample(pair: Pair, found: Difference) -> str:
    n_a, n_b = len(pair.a.seeds), len(pair.b.seeds)
    seeds = f"{counted(n_a, 'seed')} a side" if n_a == n_b else f"{n_a} and {n_b} seeds"
    clusters = f" in {counted(found.n_clusters, 'cluster')}" * (found.n_clusters < found.n_items)
    return f"{seeds} and {counted(found.n_items, 'item')}{clusters}" if found.n_items else seeds


def _reservations(pair: Pair, found: Difference) -> Iterator[str]:
    if len(pair.a.seeds) == len(pair.b.seeds) == 1:
        runs = "this run" if pair.shares_seeds and pair.a.family == pair.b.family else "these two runs"
        yield f"This holds for {runs} alone: with one seed, there is no telling how other runs would differ."
    if not found.error.covers_items:
        yield "It takes the test data as fixed."
    yield from _left_out(pair)


def _left_out(pair: Pair) -> Iterator[str]:
    for name, side in zip(_names(pair), (pair.a, pair.b), strict=False):
        if side.left_out:
            seeds = f"seed{'s' * (len(side.left_out) > 1)} {listing(side.left_out)}"
            yield f"It leaves out {seeds} of {name}, for lack of a score to compare."
