"""A task that uses only lm-eval's default code for likelihoods, held as arrays and graded on them.

It needs none of lm-eval's task objects, so it is quick to grade, to send to workers and to keep on disk.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from lm_eval.api import metrics as aggregations

from stepgrid.harness._grades import Summariser
from stepgrid.measures import (
    AnswerKey,
    Description,
    ItemError,
    LoadedCheckpoint,
    Measure,
    Result,
    list_column,
)
from stepgrid.scoring import Bools, Floats, Ints

# In the order in which lm-eval reports them.
METRICS = {
    "multiple_choice": ("acc", "acc_norm", "acc_bytes", "exact_match"),
    "loglikelihood": ("perplexity", "acc"),
}
AGGREGATIONS = {"perplexity": aggregations.perplexity}


class Responses(NamedTuple):
    loglikelihoods: Floats  # [request]
    is_greedy: Bools  # [request]
    n_truncated: int


@dataclass(frozen=True)
class VectorizedItems:
    metrics: list[str]
    texts: list[str]  # Each distinct context and continuation.
    requests: Ints  # [request, 2] -> text
    offsets: Ints  # Where each item's requests start.
    choice_lengths: Ints  # [request, 2], in characters and in bytes, without the delimiter.
    answer_key: AnswerKey | None  # None unless it is multiple choice.

    def grades(self, responses: Responses) -> dict[str, np.ndarray]:
        scores, is_greedy, _ = responses
        if (key := self.answer_key) is None:
            return {name: scores if name == "perplexity" else is_greedy.astype(int) for name in self.metrics}
        items, grades = np.arange(len(key.gold)), {}
        divisors: dict[str, Any] = {
            "acc": 1,
            "acc_norm": self.choice_lengths[:, 0],
            "acc_bytes": self.choice_lengths[:, 1],
        }
        for name in self.metrics:
            if name == "exact_match":
                grades[name] = (is_greedy[key.index] & key.gold).any(1).astype(int)
                continue
            with np.errstate(divide="ignore"):  # A choice can be empty.
                grades[name] = key.gold[items, key.table(scores / divisors[name]).argmax(1)].astype(float)
        return grades

    def made_up_responses(self) -> Responses:
        """They take few values, so that ties are common."""
        chance, count = np.random.default_rng(0), len(self.requests)
        return Responses(-chance.integers(1, 9, count).astype(float), chance.random(count) < 0.5, 0)


class VectorizedTask(Measure):
    version = 1

    def __init__(self, items: VectorizedItems, summariser: Summariser, description: Description) -> None:
        self.items, self.summariser, self._description = items, summariser, description

    def describe(self) -> Description:
        return self._description

    def run(self, checkpoint: LoadedCheckpoint) -> Responses:
        offsets = self.items.offsets
        try:
            scores = checkpoint.score(self._texts_to_score)
        except ItemError as error:
            raise self.summariser.unscorable(error.number, offsets, error.problem) from None
        n_truncated = int(np.logical_or.reduceat(scores.is_truncated, offsets[:-1]).sum())
        return Responses(scores.loglikelihoods, scores.is_greedy, n_truncated)

    def grade(self, output: Responses) -> Result:
        items, scores = self.items, output.loglikelihoods
        by_metric = items.grades(output)
        grades = {(name, "none"): dict(enumerate(values.tolist())) for name, values in by_metric.items()}
        columns: dict[str, Any] = items.answer_key.items(scores) if items.answer_key else {}
        columns["loglikelihoods"] = list_column(scores, items.offsets)
        return self.summariser.result(grades, AGGREGATIONS, columns, output.n_truncated)

    @cached_property
    def _texts_to_score(self) -> tuple[tuple[str, str], ...]:
        """See `tasks/_shared_work.py`."""
        texts = self.items.texts
        return tuple((texts[context], texts[ending]) for context, ending in self.items.requests.tolist())

    def _corrections(self) -> set[str]:
        """See `store/migrations/_first_release.py`."""
        contexts = np.unique(self.items.requests[:, 0]).tolist()
        return {"appended tokens"} if any(self.items.texts[number] for number in contexts) else set()
