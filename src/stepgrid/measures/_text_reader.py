"""Reading a text for one task: windows in, and batches of states and predictions out."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from stepgrid import scoring
from stepgrid._support import quiet
from stepgrid.corpora import tokens_around
from stepgrid.errors import InputError, RunError
from stepgrid.measures._text_scorer import TextScorer
from stepgrid.runtime import Access, remembered
from stepgrid.scoring import Window, windows_of_requests

LEFT_TO_RIGHT = ("causal", "prefix")


class Reader(Protocol):
    """It reduces a text's batches one at a time. If it has `needs_states = False`, it may be given none."""

    def add(self, batch: "scoring.TextBatch") -> None: ...


class TextToRead(NamedTuple):
    documents: Sequence[str]
    window: int | None
    key: Hashable  # Equal for tasks that can share a pass.


class TextReader:
    """`LoadedCheckpoint` documents these methods."""

    def __init__(self, access: Access, text_scorer: TextScorer) -> None:
        self._access, self._shared, self._text_scorer = access, access.shared, text_scorer

    def batches(self, text: TextToRead, *, with_states: bool) -> Iterator["scoring.TextBatch"]:
        scorer, most = self._text_scorer.scorer(), self._text_scorer.max_length
        full = scoring.full_widths(scorer, most)
        if is_rolling := self._shared.kind in LEFT_TO_RIGHT:
            self._text_scorer.note_appended_tokens()

        def build() -> list[Window]:
            return self._rolling_windows(text, full) if is_rolling else self._whole_windows(text)

        with quiet():
            key = "windows", text.key, self._shared.kind, most, repr(full)
            windows = remembered(self._shared.tokenizer_plans.values, key, build)
        if not windows:
            raise InputError("The text has no tokens, so there is nothing to read.")
        return scoring.read_windows(scorer, windows, with_states=with_states)

    def predict(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Iterator["scoring.TextBatch"]:
        if (kind := self._shared.kind) not in LEFT_TO_RIGHT:
            raise RunError(f"Only a causal or prefix model predicts the next token, but this one is {kind}.")
        requests = self._text_scorer.requests_of(pairs)
        any_width = range(self._text_scorer.max_length + 1)
        windows = windows_of_requests(requests, range(len(requests)), any_width)
        return scoring.read_windows(self._text_scorer.scorer(), windows, with_states=False)

    def read_again(self, batch: "scoring.TextBatch") -> "scoring.TextBatch":
        if (width := batch.windows[0].width) > (most := self._text_scorer.max_length):
            raise InputError(
                f"The text is read in windows of {width} tokens, but {self._shared.spec.model_name} takes at "
                f"most {most}. Give a sequence_length below that."
            )
        states = (
            scoring.SpilledStates(None)
            if self._access.may_have_changed_model
            else self._shared.spilled_states
        )
        return states.read(self._text_scorer.scorer(), batch.windows)

    def _rolling_windows(self, text: TextToRead, full_widths: Sequence[float]) -> list[Window]:
        """Those in which `score_documents` scores."""
        requests, text_ids, _ = self._text_scorer.encoder.documents(text.documents, text.window)
        return windows_of_requests(requests, text_ids, full_widths)

    def _whole_windows(self, text: TextToRead) -> list[Window]:
        """For a model that reads in both directions. Each has the tokenizer's special tokens around it."""
        encoder, windows = self._text_scorer.encoder, []
        before, after = tokens_around(encoder.tokenizer)
        size = min(text.window or encoder.max_length, encoder.max_length - len(before) - len(after))
        encoded = encoder.encode(text.documents, special=False)
        for text_id, document in enumerate(text.documents):
            for start in range(0, len(encoded[document]), size):
                own = encoded[document][start : start + size]
                kept = range(len(before), len(before) + len(own))
                windows.append(Window(text_id, np.array([*before, *own, *after], np.int32), range(0), kept))
        return windows


def needs_states(reader: Reader) -> bool:
    return getattr(reader, "needs_states", True)
