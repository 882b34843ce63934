"""The order in which tokenizers come to hold whole words."""

import math
from itertools import combinations
from typing import Any

import pandas as pd

from stepgrid.analysis._matrices import as_dask
from stepgrid.errors import InputError
from stepgrid.results import RUN

_CURVE = [*RUN, "task"]


def acquisition_agreement(items: Any, *, between: str = "ages") -> pd.DataFrame:
    """Spearman's `rho` for the steps at which the words of a `WordAcquisition` task first are one token.

    `between` is "ages", for each run against the children's ages, or "runs", for each pair of runs.
    Words that a run never acquires are left out, and counted in `n_never`.
    """
    if between not in ("ages", "runs"):
        raise InputError(f"between must be 'ages' or 'runs', not {between!r}.")
    table = (
        as_dask(items, [*_CURVE, "step", "word", "age", "acquired"])
        .dropna(subset=["age", "acquired"])
        .compute()
    )
    if table.empty:
        raise InputError("No item has a word and its age. Evaluate a WordAcquisition task first.")
    table["step"] = table["step"].where(table["acquired"] == 1)
    curves = {
        key: rows.groupby("word", observed=True)[["step", "age"]].min()
        for key, rows in table.groupby(_CURVE, observed=True)
    }
    columns = ["rho", "n_words", "n_never"]
    if between == "ages":
        rows = [(*key, *_agreement(words["step"], words["age"])) for key, words in curves.items()]
        return pd.DataFrame(rows, columns=[*_CURVE, *columns])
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
