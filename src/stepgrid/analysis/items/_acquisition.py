"""When a model acquires each word, after Chang and Bergen (2022), and when a tokenizer does."""

import math
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import one_of, whole_number
from stepgrid.analysis.items._matrices import CURVE, as_dask
from stepgrid.errors import InputError
from stepgrid.results import RUN

_WORD = [*RUN, "task", "word"]
_PARAMETERS = 4


def age_of_acquisition(items: Any, *, vocabulary_size: int | None = None) -> pd.DataFrame:
    """For each run and word of a `Surprisal` task, the `step` at which the word is acquired.

    A four-parameter sigmoid is fitted to the word's mean surprisal against log10 step, leaving out
    step 0. `step` is where it crosses `level`: halfway from log2(vocabulary size) to the lowest
    mean seen. If it does not cross, `step` is `clamped` to the first or last. Under four steps, NaN.
    """
    values = ["surprisal", *(["chance_surprisal"] if vocabulary_size is None else [])]
    table = as_dask(items, [*_WORD, "step", *values])
    sums = table.map_partitions(_sums, values).compute().groupby([*_WORD, "step"], observed=True).sum()
    if sums.empty:
        raise InputError("No item has a word and its surprisal. Evaluate a Surprisal task first.")
    means = sums[values].div(sums["count"], axis=0).reset_index("step")
    if vocabulary_size is not None:
        means["chance_surprisal"] = math.log2(whole_number("vocabulary_size", vocabulary_size, 2))
    rows = []
    for key, curve in means.groupby(level=_WORD, observed=True):
        steps, bits, chance = curve[["step", "surprisal", "chance_surprisal"]].to_numpy().T
        level = (chance.mean() + bits.min()) / 2
        log_step, clamped = _crossing(np.log10(steps[steps > 0]), bits[steps > 0], level)
        rows.append((*key, round(10**log_step, 6), log_step, level, clamped))
    return pd.DataFrame(rows, columns=[*_WORD, "step", "log10_step", "level", "clamped"])


def _sums(part: pd.DataFrame, values: list[str]) -> pd.DataFrame:
    part = part.dropna(subset=["word", "surprisal"]).assign(count=1)
    return part.groupby([*_WORD, "step"], observed=True)[[*values, "count"]].sum().reset_index()


def _crossing(x: np.ndarray, bits: np.ndarray, level: float) -> tuple[float, bool]:
    from scipy.optimize import brentq, least_squares
    from scipy.special import expit

    if len(x) < _PARAMETERS:
        return math.nan, False

    def sigmoid(p: np.ndarray, at: Any) -> Any:
        high, low, middle, rate = p
        return low + (high - low) * expit(-rate * (at - middle))

    middle = x[np.abs(bits - (bits.max() + bits.min()) / 2).argmin()]
    fit = least_squares(lambda p: sigmoid(p, x) - bits, [bits.max(), bits.min(), middle, 2], method="lm").x
    if sigmoid(fit, x[0]) <= level:
        return x[0], True
    if sigmoid(fit, x[-1]) > level:
        return x[-1], True
    return brentq(lambda at: sigmoid(fit, at) - level, x[0], x[-1]), False


def acquisition_agreement(items: Any, *, between: str = "ages") -> pd.DataFrame:
    """Spearman's `rho` for the steps at which the words of a `WordAcquisition` task first are one token.

    `between` is "ages", for each run against the children's ages, or "runs", for each pair of runs.
    Words that a run never acquires are left out, and counted in `n_never`.
    """
    one_of("ages", "runs")("between", between)
    table = as_dask(items, [*CURVE, "step", "word", "age", "acquired"])
    table = table.dropna(subset=["age", "acquired"]).compute()
    if table.empty:
        raise InputError("No item has a word and its age. Evaluate a WordAcquisition task first.")
    table["step"] = table["step"].where(table["acquired"] == 1)
    curves = {
        key: rows.groupby("word", observed=True)[["step", "age"]].min()
        for key, rows in table.groupby(CURVE, observed=True)
    }
    columns = ["rho", "n_words", "n_never"]
    if between == "ages":
        rows = [(*key, *_agreement(words["step"], words["age"])) for key, words in curves.items()]
        return pd.DataFrame(rows, columns=[*CURVE, *columns])
    pairs = [(a, b) for a, b in combinations(curves, 2) if a[-1] == b[-1]]
    if not pairs:
        raise InputError("The items are of one run only. Evaluate two to compare them.")
    rows = [(*a[:-1], *b, *_agreement(curves[a]["step"], curves[b]["step"])) for a, b in pairs]
    return pd.DataFrame(rows, columns=[*RUN, *(f"other_{name}" for name in RUN), "task", *columns])


def _agreement(first: pd.Series, second: pd.Series) -> tuple[float, int, int]:
    words = pd.DataFrame({"first": first, "second": second})
    both = words.dropna()
    rho = both["first"].corr(both["second"], method="spearman") if (both.nunique() > 1).all() else math.nan
    return rho, len(both), len(words) - len(both)
