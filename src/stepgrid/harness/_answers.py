"""The right answers of an lm-eval task and, if it uses only default code, all else that grading needs."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from lm_eval.api.metrics import mean

from stepgrid._support import logger, reason
from stepgrid.harness._lm_eval_internals import metric_names, own_class
from stepgrid.harness._vectorized_task import AGGREGATIONS, METRICS, VectorizedItems
from stepgrid.measures import AnswerKey
from stepgrid.scoring import Ints

_ITEMS_PROBED = 20


def answer_key_of(task: Any, requests: Sequence[Any], offsets: Ints) -> AnswerKey | None:
    if task.OUTPUT_TYPE != "multiple_choice" or any(r.request_type != "loglikelihood" for r in requests):
        return None
    docs = [requests[first].doc for first in offsets[:-1]]
    # Mutual information asks for every choice a second time, with no context.
    asked = 2 if "acc_mutual_info" in metric_names(task) else 1
    counts = ((offsets[1:] - offsets[:-1]) // asked).tolist()
    golds: list[list[int]] = [[] for _ in docs]
    try:
        targets = [_targets(task, doc, count) for doc, count in zip(docs, counts, strict=True)]
        if not grades_with_own_code(task) or _rewards_targets(task, docs[:_ITEMS_PROBED], counts, targets):
            golds = targets
    except Exception as error:  # A task with its own scoring need not have usable targets.
        logger.debug("The right answers of %s are not known. %s", task.task_name, reason(error))
    return AnswerKey.of([request.args[1] for request in requests], offsets, counts, golds)


def grades_with_own_code(task: Any) -> bool:
    return bool(task.config.process_results or own_class(task))


def _targets(task: Any, doc: Any, count: int) -> list[int]:
    target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    if isinstance(target, str):
        choices = task.doc_to_choice(doc)
        target = choices.index(target) if target in choices else -1
    return [i for i in (target if isinstance(target, list) else [target]) if i in range(count)]


def _rewards_targets(task: Any, docs: list[Any], counts: list[int], targets: list[list[int]]) -> bool:
    """Tasks that score themselves often give a dummy target. Is `acc` 1 for it, and for it alone?"""
    for doc, count, right in zip(docs, counts, targets, strict=False):
        for winner in range(count):
            results = [(-1.0 if i == winner else -500.0, i == winner) for i in range(count)]
            if round(task.process_results(deepcopy(doc), results)["acc"], 3) != (winner in right):
                return False
    return True


def vectorized_items_of(
    task: Any, requests: Sequence[Any], offsets: Ints, key: AnswerKey | None
) -> VectorizedItems | None:
    if not _uses_only_default_code(task) or any((request.repeats or 1) != 1 for request in requests):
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
    return VectorizedItems(metrics, list(numbers), pairs, offsets, lengths, key)


def _uses_only_default_code(task: Any) -> bool:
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
