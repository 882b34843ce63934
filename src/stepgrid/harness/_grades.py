"""From each item's grades to a task's result, as lm-eval aggregates it and writes it down."""

import json
import math
import random
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from lm_eval import utils
from lm_eval.api import metrics as aggregations

from stepgrid.errors import RunError
from stepgrid.measures import Result, choice_means
from stepgrid.results import metric_name
from stepgrid.scoring import Ints

# For these, lm-eval's value for an item is only an ingredient, such as its log-likelihood.
_NOT_MEANS = (aggregations.perplexity, aggregations.weighted_perplexity, aggregations.bits_per_byte)
Grades = dict[tuple[str, str], dict[int, Any]]  # For each metric and filter, each item's value.
Aggregations = Mapping[str, Callable[[Sequence[Any]], float]]  # By metric. Any other is averaged.
_DEFAULT_DRAWS = 100_000
_ENOUGH_DRAWS = 1000  # gives a standard error to within about 2%
_SLOW_METRICS = ("bleu", "chrf", "chrf++", "ter")  # lm-eval draws 100 for these


@dataclass(frozen=True)
class Summariser:
    name: str
    alias: str
    doc_ids: Sequence[int]
    bootstrap_iters: int

    def result(
        self, grades: Grades, how: Aggregations, responses: Mapping[str, Any], n_truncated: int
    ) -> Result:
        """`responses` are further columns of the items."""
        entry, items = self._entry(grades, how), self._items(grades, how) | dict(responses)
        metrics = metrics_in(entry) | choice_means(items) | {"n_truncated": n_truncated}
        return Result(metrics, items, details=entry)

    def unscorable(self, request: int, offsets: Ints, problem: str) -> RunError:
        """It names the request's item. `offsets` say where each item's requests start."""
        doc_id = self.doc_ids[bisect_right(offsets, request) - 1]
        return RunError(f"Item {doc_id} of {self.name} cannot be scored: {problem}")

    def _entry(self, grades: Grades, how: Aggregations) -> dict[str, Any]:
        """The task's entry in an lm-eval results file."""
        entry: dict[str, Any] = {
            "name": self.name,
            "alias": self.alias,
            "sample_len": max(map(len, grades.values()), default=0),
        }
        for (metric, filter_name), by_item in grades.items():
            aggregate, column = how.get(metric, aggregations.mean), list(by_item.values())
            entry[f"{metric},{filter_name}"] = aggregate(column)
            error = standard_error(metric, aggregate, column, self.bootstrap_iters)
            entry[f"{metric}_stderr,{filter_name}"] = "N/A" if error is None else error
        return json.loads(to_json(entry))

    def _items(self, grades: Grades, how: Aggregations) -> dict[str, Any]:
        items: dict[str, Any] = {"doc_id": np.array(self.doc_ids)}
        for (metric, filter_name), by_item in grades.items():
            values = list(by_item.values())
            if (aggregate := how.get(metric)) in _NOT_MEANS:
                values = [_aggregated_alone(aggregate, value) for value in values]
            if all(issubclass(kind, Real | np.bool_) for kind in set(map(type, values))):
                column = items[metric_name(metric, filter_name)] = np.full(len(self.doc_ids), np.nan)
                column[list(by_item)] = values
        return items


def _aggregated_alone(aggregate: Any, value: Any) -> float:
    try:
        return aggregate([value])
    except (OverflowError, ZeroDivisionError) as error:
        return math.inf if isinstance(error, OverflowError) else math.nan


def metrics_in(entry: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of a task's entry, under the Dataset's names."""
    numbers = {key: value for key, value in entry.items() if "," in key and isinstance(value, Real)}
    return {metric_name(*key.rsplit(",", 1)): float(value) for key, value in numbers.items()}


def to_json(value: Any) -> str:
    """With NumPy's values as Python's, sets as sorted lists, and anything else as text."""
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set) else str(value)


def sample_line(
    task: Any,
    doc_id: int,
    requests: Sequence[Any],
    arguments: Sequence[Any],
    filter_name: str,
    grades: Mapping[str, Any],
) -> str:
    """One item's line in a samples file."""
    doc = requests[0].doc
    target = task.doc_to_target(doc)
    doc_text = json.dumps(doc, indent=2, default=utils.handle_non_serializable, ensure_ascii=False)
    sample = {
        "doc_id": doc_id,
        "doc": doc,
        "target": target,
        "arguments": arguments,
        "resps": [request.resps for request in requests],
        "filtered_resps": [request.filtered_resps[filter_name] for request in requests],
        "filter": filter_name,
        "metrics": list(grades),
        "doc_hash": utils.hash_string(doc_text),
        "prompt_hash": utils.hash_string(arguments[0][0]),
        "target_hash": utils.hash_string(str(target)),
        **grades,
    }
    return to_json(sample)


def standard_error(
    name: str, aggregate: Callable[[Sequence[Any]], float], values: Sequence[Any], draws: int
) -> float | None:
    estimate = aggregations.stderr_for_metric(aggregate, draws)
    if estimate is None or len(values) < 2:
        return None
    if estimate in (aggregations.mean_stderr, aggregations.acc_all_stderr):
        return estimate(values)
    if aggregate is aggregations.perplexity:
        return _perplexity_error(np.array(values, dtype=float))
    if name in _SLOW_METRICS:
        draws = min(draws, 100)
    elif draws == _DEFAULT_DRAWS:
        draws = _ENOUGH_DRAWS
    generator = random.Random(0)
    resampled = [aggregate(generator.choices(values, k=len(values))) for _ in range(max(draws, 2))]
    return aggregations.sample_stddev(resampled)


def _perplexity_error(loglikelihoods: np.ndarray) -> float:
    """What the bootstrap converges to.

    A resample's perplexity is a product of n independent factors exp(-x / n), so its k-th moment
    is mean(exp(-k x / n)) ** n.
    """
    n, centre = len(loglikelihoods), loglikelihoods.mean()
    first, second = (n * math.log1p(np.expm1(-k * (loglikelihoods - centre) / n).mean()) for k in (1, 2))
    return math.exp(first - centre) * math.sqrt(max(0, math.expm1(second - 2 * first)))
