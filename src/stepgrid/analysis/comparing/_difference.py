"""The gap between two sides, and its error over seeds and items. docs/definitions.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepgrid.analysis.comparing._scores import Scores
from stepgrid.analysis.comparing._sides import Pair

_POWER = 0.8
_PLAUSIBLE = 0.2  # A variance that is estimated comes out this low in this share of samples.


class Variance(NamedTuple):
    """What one source of chance adds to an estimate's squared error."""

    value: float
    freedom: float


class MeanSquares(NamedTuple):
    """Of a table of seed by item. Each is NaN if there is only one of what it is over."""

    seed: float
    item: float
    residual: float

    @classmethod
    def of(cls, table: np.ndarray) -> "MeanSquares":
        n_seeds, n_items = table.shape
        by_seed, by_item = table.mean(1) - table.mean(), table.mean(0) - table.mean()
        residual = sum(((row - row.mean() - by_item) ** 2).sum() for row in table)
        sums = n_items * (by_seed**2).sum(), n_seeds * (by_item**2).sum(), residual
        freedoms = n_seeds - 1, n_items - 1, (n_seeds - 1) * (n_items - 1)
        return cls(
            *(total / freedom if freedom else math.nan for total, freedom in zip(sums, freedoms, strict=True))
        )


def degrees_of_freedom(variances: Sequence[Variance]) -> float:
    """Satterthwaite's, with each variance at the most that is plausible.

    Two seeds often agree by luck. Taken as it is, their variance would then seem not to matter, and a 95%
    interval would cover only 87% of the time.
    """
    from scipy import stats

    values, freedoms = np.array(variances, dtype=float).T
    known = np.minimum(freedoms, 1e9)
    at_most = values * known / stats.chi2.ppf(_PLAUSIBLE, known)
    return at_most.sum() ** 2 / (at_most**2 / known).sum() if at_most.any() else known.min()


@dataclass(frozen=True)
class Difference:
    """Of a perplexity, all this is in logarithms."""

    a: float
    b: float
    stderr: float  # NaN if neither seeds nor items say anything of it.
    freedom: float
    n_items: int  # 0 if only the cells' scores are known.
    n_clusters: int
    covers_items: bool  # Whether the error counts the choice of items.

    @classmethod
    def of(cls, pair: Pair, scores: Scores) -> "Difference":
        """`scores` has the cells of side a, and then those of b."""
        with np.errstate(all="ignore"):
            a, b = np.split(scores.by_cluster(), [len(pair.a.seeds)])
            of_seeds, overlap = _over_seeds([a - b] if pair.shares_seeds else [a, b])
            of_items = _over_items(a, b, scores, overlap)
        variances = [*of_seeds, *of_items]
        total = sum(variance.value for variance in variances) if variances else math.nan
        return cls(
            a=a.mean(),
            b=b.mean(),
            stderr=math.sqrt(total),
            freedom=degrees_of_freedom(variances) if math.isfinite(total) else math.nan,
            n_items=scores.values.shape[1] if scores.errors is None else 0,
            n_clusters=a.shape[1],
            covers_items=bool(of_items),
        )

    @property
    def gap(self) -> float:
        return self.a - self.b

    @property
    def p_value(self) -> float:
        from scipy import stats

        if self.stderr == 0:  # All that is known then is that every sample had the same sign.
            return 1.0 if self.gap == 0 else 0.5**self.freedom
        return 2 * stats.t.sf(abs(self.gap) / self.stderr, self.freedom)

    def margin(self, confidence: float) -> float:
        """Half the width of the interval."""
        from scipy import stats

        return self.stderr * stats.t.ppf((1 + confidence) / 2, self.freedom)

    def detectable(self, confidence: float) -> float:
        """The true gap that this comparison would find four times in five."""
        from scipy import stats

        return self.margin(confidence) + self.stderr * stats.t.ppf(_POWER, self.freedom)


def _over_seeds(tables: list[np.ndarray]) -> tuple[list[Variance], float]:
    """Also the part of that which is the noise of single scores, and so shows among the items too."""
    with_seeds = [table for table in tables if len(table) > 1]
    variances, overlap = [], 0.0
    for table in with_seeds:
        n_seeds, n_items = table.shape
        squares = MeanSquares.of(table)
        # A lone seed on the other side is taken to vary as much as each of these does.
        share = 1 / n_seeds + (len(tables) - len(with_seeds))
        variances.append(Variance(share * squares.seed / n_items, n_seeds - 1))
        overlap += share * squares.residual / n_items
    return variances, overlap


def _over_items(a: np.ndarray, b: np.ndarray, scores: Scores, overlap: float) -> list[Variance]:
    if scores.errors is not None:  # With no items to pair, the two sides' errors count as independent.
        variance = sum((errors**2).mean() for errors in np.split(scores.errors, [len(a)]))
        return [] if math.isnan(variance) else [Variance(variance, math.inf)]
    differences = a.mean(0) - b.mean(0)
    if (count := len(differences)) < 2:
        return []
    return [Variance(max(differences.var(ddof=1) / count - overlap, 0), count - 1)]
