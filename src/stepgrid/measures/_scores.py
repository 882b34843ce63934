"""What the scorer gives a measure, and the laid-out texts that it is worked out from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepgrid import scoring
from stepgrid._support import read_prepared, write_prepared
from stepgrid.errors import RunError
from stepgrid.measures._encoding import Encoded
from stepgrid.scoring import Bools, Floats, Ints, RowPlan, TreePlan

LEAST_TOKENS_KEPT = 10_000  # A smaller plan is made about as quickly as it is read.


@dataclass(frozen=True)
class Scores:
    """Log-probabilities, in nats, of some texts.

    A document that does not fit the model is scored in several windows. Any other text is one window.

    Attributes:
        loglikelihoods: Each text's log-likelihood.
        is_greedy: Whether greedy decoding would give each text.
        is_truncated: Whether each text's context was cut to fit the model.
        logprobs: Of every scored token, text after text.
        is_top: Whether each of those tokens is the one that the model finds likeliest.
        window_offsets: Where each window starts in `logprobs`, and where the last one ends.
        window_texts: The text that each window is of.
    """

    loglikelihoods: Floats
    is_greedy: Bools
    is_truncated: Bools
    logprobs: Floats
    is_top: Bools
    window_offsets: Ints
    window_texts: Ints

    @property
    def n_tokens(self) -> Ints:
        """How many tokens of each text were scored."""
        counts = np.bincount(self.window_texts, np.diff(self.window_offsets), len(self.loglikelihoods))
        return counts.astype(int)

    def _between(self, start: int, stop: int) -> "Scores":
        """Of some of the texts, as if only they had been scored."""
        first, last = np.searchsorted(self.window_texts, [start, stop])
        offsets = self.window_offsets[first : last + 1]
        return Scores(
            self.loglikelihoods[start:stop],
            self.is_greedy[start:stop],
            self.is_truncated[start:stop],
            self.logprobs[offsets[0] : offsets[-1]],
            self.is_top[offsets[0] : offsets[-1]],
            offsets - offsets[0],
            self.window_texts[first:last] - start,
        )


class HowScored(NamedTuple):
    """What a cell records of the scorer. All is empty if it used none."""

    method: str = ""
    path: str = ""
    backend: str = ""


class ScoredAhead(NamedTuple):
    """A task's texts, which were scored together with those of other tasks."""

    texts: Sequence[tuple[str, str]]
    scores: Scores
    how: HowScored


class ReadAhead(NamedTuple):
    """A task's reader, which has been given its text in a pass that other tasks shared."""

    reader: Any
    how: HowScored


@dataclass(frozen=True)
class Generations:
    """What a model wrote.

    Attributes:
        texts: Each prompt's continuation, up to any stop string.
        is_truncated: Whether each prompt was cut to leave room for it.
    """

    texts: list[str]
    is_truncated: Bools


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

    def scores_from(self, windows: "scoring.TokenLogprobs") -> Scores:
        """Given what a scorer has made of `plan`."""
        count = len(self.is_truncated)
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
        of_texts = {"window_texts": planned.window_texts, "is_truncated": planned.is_truncated}
        write_prepared(key, None, planned.plan.to_arrays() | of_texts)
    return planned


def flags(numbers: set[int], count: int) -> Bools:
    found = np.zeros(count, dtype=bool)
    found[list(numbers)] = True
    return found
