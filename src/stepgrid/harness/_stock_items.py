"""Telling whether an lm-eval task uses only its stock code, and if so taking out what grading needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from lm_eval.api.metrics import mean

from stepgrid.harness._gold import grades_with_own_code
from stepgrid.harness._lm_eval_internals import metric_names
from stepgrid.harness._stock import AGGREGATIONS, METRICS, StockItems
from stepgrid.measures.private_api import AnswerKey
from stepgrid.scoring import Ints


def stock_items_of(
    task: Any, requests: Sequence[Any], offsets: Ints, key: AnswerKey | None
) -> StockItems | None:
    if not _has_stock_code(task) or any((request.repeats or 1) != 1 for request in requests):
        return None
    lengths = np.ones((len(requests), 2), dtype=int)
    if task.OUTPUT_TYPE == "multiple_choice":
        choices = _choices_of(task, [requests[first].doc for first in offsets[:-1]], key) if key else None
        if choices is None:
            return None
        lengths[:] = [(len(choice), len(choice.encode())) for choice in choices]
    numbers: dict[str, int] = {}
    pairs = np.array(
        [[numbers.setdefault(text, len(numbers)) for text in request.args] for request in requests]
    )
    metrics = [name for name in METRICS[task.OUTPUT_TYPE] if name in metric_names(task)]
    return StockItems(metrics, list(numbers), pairs, offsets, lengths, key)


def _has_stock_code(task: Any) -> bool:
    known = METRICS.get(task.OUTPUT_TYPE, ())
    return (
        bool(known)
        and not (grades_with_own_code(task) or task.config.filter_list or task.multiple_target)
        and all(name in known for name in metric_names(task))
        and all(task.aggregation()[name] is AGGREGATIONS.get(name, mean) for name in metric_names(task))
    )


def _choices_of(task: Any, docs: Sequence[Any], key: AnswerKey) -> list[str] | None:
    """None if any item's target is other than one of its choices, since lm-eval has many rules for those."""
    if (key.gold.sum(1) != 1).any():
        return None
    found = []
    for doc, gold, count in zip(docs, key.gold.argmax(1).tolist(), key.real.sum(1).tolist(), strict=True):
        choices = task.doc_to_choice(doc)
        target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
        if len(choices) != count or target != (choices[gold] if isinstance(target, str) else gold):
            return None
        found += choices
    return found
