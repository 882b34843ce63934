"""The gap between two sides, and its error over seeds and items. docs/definitions.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepgrid.analysis.comparing._scores import Scores
from stepgrid.analysis.comparing._sides import Pair

_POWER = 0.8
_ROUNDING = 1e-12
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


class Error(NamedTuple):
    stderr: float  # NaN if neither seeds nor items say anything of it.
    freedom: float
    covers_items: bool  # Whether it counts the choice of items.

    def quantile(self, share: float) -> float:
        from scipy import stats

        return stats.t.ppf(share, self.freedom)


@dataclass(frozen=True)
class Difference:
    """Of side a minus side b."""

    a: float
    b: float
    error: Error
    n_items: int  # 0 if only the cells' scores are known.
    n_clusters: int

    @classmethod
    def of(cls, pair: Pair, scores: Scores, *, in_logs: bool) -> "Difference":
        """`scores` has the cells of side a, and then those of b."""
        with np.errstate(all="ignore"):
            of_a, of_b = np.split(scores.by_cluster(), [len(pair.a.seeds)])
            sides = _Sides(of_a, of_b, pair, scores)
            n_items = scores.values.shape[1] if scores.errors is None else 0
            a, b = sides.a.mean(), sides.b.mean()
            found = a, b, sides.error_of(1, 1), n_items, sides.a.shape[1]
            if not in_logs:
                return cls(*found)
            of_each = sides.error_of(1, 0).stderr, sides.error_of(0, 1).stderr
            return _DifferenceInLogs(*found, of_each, sides.error_of(*np.exp([a, b] - np.maximum(a, b))))

    @property
    def scores(self) -> tuple[float, float]:
        """As they are shown."""
        return self.a, self.b

    @property
    def stderr(self) -> float:
        return self.error.stderr

    @property
    def p_value(self) -> float:
        from scipy import stats

        gap, rounding = abs(self.a - self.b), _ROUNDING * max(abs(self.a), abs(self.b))
        if not self.error.stderr <= rounding:
            return 2 * stats.t.sf(gap / self.error.stderr, self.error.freedom)
        if gap <= rounding:
            return 1.0
        # If every item differs alike, all that is known is that all had the same sign.
        return 0.5 ** (self.n_clusters - 1) if self.n_items else 0.0

    def interval(self, confidence: float) -> tuple[float, float]:
        margin = self.error.stderr * self.error.quantile((1 + confidence) / 2)
        return self.a - self.b - margin, self.a - self.b + margin

    def detectable(self, confidence: float) -> float:
        """The true gap that this comparison would find four times in five."""
        return self.error.stderr * (self.error.quantile((1 + confidence) / 2) + self.error.quantile(_POWER))


@dataclass(frozen=True)
class _DifferenceInLogs(Difference):
    """Of two perplexities. `a`, `b` and the test are of their logarithms."""

    stderr_of_each: tuple[float, float]
    relative_error: Error  # That of the difference of the perplexities, over the larger one.

    @property
    def scores(self) -> tuple[float, float]:
        return np.exp(self.a), np.exp(self.b)

    @property
    def stderr(self) -> float:
        return max(self.scores) * self.relative_error.stderr

    def interval(self, confidence: float) -> tuple[float, float]:
        """From each side's own, which is lopsided (Zou and Donner, 2008)."""
        (a, b), (of_a, of_b) = self.scores, self.stderr_of_each
        twice_covariance = of_a**2 + of_b**2 - self.error.stderr**2
        correlation = np.clip(twice_covariance / (2 * of_a * of_b), -1, 1) if of_a * of_b else 0
        quantile = self.relative_error.quantile((1 + confidence) / 2)

        def end(sign: int) -> float:
            by_a = a * abs(np.expm1(sign * quantile * of_a))
            by_b = b * abs(np.expm1(-sign * quantile * of_b))
            return a - b + sign * np.sqrt((by_a - by_b) ** 2 + 2 * (1 - correlation) * by_a * by_b)

        return end(-1), end(1)

    def detectable(self, confidence: float) -> float:
        return min(self.scores) * np.expm1(super().detectable(confidence))


class _Sides(NamedTuple):
    a: np.ndarray  # [seed, cluster]
    b: np.ndarray
    pair: Pair
    scores: Scores

    def error_of(self, times_a: float, times_b: float) -> Error:
        """Of so many times a's mean, minus so many times b's."""
        of_seeds, overlap = self._over_seeds(times_a, times_b)
        of_items = self._over_items(times_a, times_b, overlap)
        variances = [*of_seeds, *of_items]
        total = sum(variance.value for variance in variances) if variances else math.nan
        freedom = degrees_of_freedom(variances) if math.isfinite(total) else math.nan
        return Error(math.sqrt(total), freedom, covers_items=bool(of_items))

    def _over_seeds(self, times_a: float, times_b: float) -> tuple[list[Variance], float]:
        """Also the part of that which is the noise of single scores, and so shows among the items too."""
        tables = [(self.a, times_a), (self.b, times_b)]
        if self.pair.shares_seeds:
            tables = [(times_a * self.a - times_b * self.b, 1)]
        # A lone seed is taken to vary as much as each of the other side's does.
        of_a_lone_seed = sum(times**2 for table, times in tables if len(table) == 1)
        variances, overlap = [], 0.0
        for table, times in tables:
            n_seeds, n_items = table.shape
            if n_seeds > 1:
                squares, share = MeanSquares.of(table), times**2 / n_seeds + of_a_lone_seed
                variances.append(Variance(share * squares.seed / n_items, n_seeds - 1))
                overlap += share * squares.residual / n_items
        return variances, overlap

    def _over_items(self, times_a: float, times_b: float, overlap: float) -> list[Variance]:
        if self.scores.errors is not None:  # With no items to pair, the sides' errors count as independent.
            of_a, of_b = np.split(self.scores.errors**2, [len(self.a)])
            variance = times_a**2 * of_a.mean() + times_b**2 * of_b.mean()
            return [] if math.isnan(variance) else [Variance(variance, math.inf)]
        differences = times_a * self.a.mean(0) - times_b * self.b.mean(0)
        if (count := len(differences)) < 2:
            return []
        return [Variance(max(differences.var(ddof=1) / count - overlap, 0), count - 1)]
