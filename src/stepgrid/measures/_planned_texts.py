"""Texts that are tokenised and laid out for a scorer, and keeping those on disk between sweeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepgrid import scoring
from stepgrid._support import read_prepared, write_prepared
from stepgrid.errors import RunError
from stepgrid.measures._encoding import Encoded
from stepgrid.measures._scores import Scores
from stepgrid.scoring import Bools, Ints, RowPlan, TreePlan

LEAST_TOKENS_KEPT = 10_000  # A smaller plan is made about as quickly as it is read.


@dataclass(frozen=True)
class PlannedTexts:
    plan: RowPlan
    window_texts: Ints
    is_truncated: Bools

    @classmethod
    def of(cls, encoded: Encoded, count: int, scorer: "scoring.Scorer") -> "PlannedTexts":
        if not encoded.requests:
            raise RunError("The task's texts have no tokens, so there is nothing to score.")
        return cls(scorer.plan(encoded.requests), np.array(encoded.owners), flags(encoded.truncated, count))

    def score(self, scorer: "scoring.Scorer") -> Scores:
        windows, count = scorer.score(self.plan), len(self.is_truncated)
        return Scores(
            loglikelihoods=np.bincount(self.window_texts, windows.totals, count).astype(float),
            is_greedy=np.bincount(self.window_texts, ~windows.greedy, count) == 0,
            is_truncated=self.is_truncated.copy(),
            logprobs=windows.logprobs,
            is_top=windows.is_argmax,
            window_offsets=windows.offsets.copy(),
            window_texts=self.window_texts.copy(),
        )


def kept_on_disk(key: Any, build: Callable[[], PlannedTexts]) -> PlannedTexts:
    """`key` must hold all that `build` depends on, apart from code. Only causal models' plans are kept."""
    if entry := read_prepared(key):
        arrays = entry[1]
        window_texts, is_truncated = arrays.pop("window_texts"), arrays.pop("is_truncated")
        return PlannedTexts(TreePlan.from_arrays(arrays), window_texts, is_truncated)
    planned = build()
    if type(planned.plan) is TreePlan and len(planned.plan.tokens) >= LEAST_TOKENS_KEPT:
        own = {"window_texts": planned.window_texts, "is_truncated": planned.is_truncated}
        write_prepared(key, None, planned.plan.to_arrays() | own)
    return planned


def flags(numbers: set[int], count: int) -> Bools:
    found = np.zeros(count, dtype=bool)
    found[list(numbers)] = True
    return found
