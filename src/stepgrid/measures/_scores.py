"""What the scorer gives a measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepgrid.scoring import Bools, Floats, Ints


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
