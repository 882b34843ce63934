"""From each item's grades to a task's result, with lm-eval's own aggregation."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from lm_eval.api import metrics as aggregations

from stepgrid.harness._entries import metrics_in, to_json
from stepgrid.harness._stderr import standard_error
from stepgrid.measures import Result
from stepgrid.measures.private_api import choice_means
from stepgrid.results import metric_name

# For these, lm-eval's value for an item is only an ingredient, such as its log-likelihood.
_NOT_MEANS = (aggregations.perplexity, aggregations.weighted_perplexity, aggregations.bits_per_byte)

Grades = dict[tuple[str, str], dict[int, Any]]  # For each metric and filter, each item's value.
Aggregations = Mapping[str, Callable[[Sequence[Any]], float]]  # By metric. Any other is averaged.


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
