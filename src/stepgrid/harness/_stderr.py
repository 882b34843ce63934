"""lm-eval's standard errors, without its 100,000 resamples in a pool of processes."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from lm_eval.api import metrics

_DEFAULT_DRAWS = 100_000
_ENOUGH_DRAWS = 1000  # gives a standard error to within about 2%
_SLOW_METRICS = ("bleu", "chrf", "chrf++", "ter")  # lm-eval draws 100 for these


def standard_error(
    name: str, aggregate: Callable[[Sequence[Any]], float], values: Sequence[Any], draws: int
) -> float | None:
    estimate = metrics.stderr_for_metric(aggregate, draws)
    if estimate is None or len(values) < 2:
        return None
    if estimate in (metrics.mean_stderr, metrics.acc_all_stderr):
        return estimate(values)
    if aggregate is metrics.perplexity:
        return _perplexity_error(np.array(values, dtype=float))
    if name in _SLOW_METRICS:
        draws = min(draws, 100)
    elif draws == _DEFAULT_DRAWS:
        draws = _ENOUGH_DRAWS
    generator = random.Random(0)
    resampled = [aggregate(generator.choices(values, k=len(values))) for _ in range(max(draws, 2))]
    return metrics.sample_stddev(resampled)


def _perplexity_error(loglikelihoods: np.ndarray) -> float:
    """What the bootstrap converges to.

    A resample's perplexity is a product of n independent factors exp(-x / n), so its k-th moment
    is mean(exp(-k x / n)) ** n.
    """
    n, centre = len(loglikelihoods), loglikelihoods.mean()
    first, second = (n * math.log1p(np.expm1(-k * (loglikelihoods - centre) / n).mean()) for k in (1, 2))
    return math.exp(first - centre) * math.sqrt(max(0, math.expm1(second - 2 * first)))
