"""Find the right answers of an lm-eval multiple-choice task."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from stepgrid.harness._lm_eval_internals import metric_names, own_class
from stepgrid.measures.private_api import AnswerKey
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
    with suppress(Exception):  # a task with its own scoring need not have usable targets
        targets = [_targets(task, doc, count) for doc, count in zip(docs, counts, strict=True)]
        if not grades_with_own_code(task) or _rewards_targets(task, docs[:_ITEMS_PROBED], counts, targets):
            golds = targets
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
