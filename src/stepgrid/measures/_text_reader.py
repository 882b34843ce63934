"""Reading a text for one task: windows in, and batches of states and predictions out."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from stepgrid import scoring
from stepgrid._support import quiet
from stepgrid.corpora import tokens_around
from stepgrid.errors import InputError
from stepgrid.measures._encoding import Encoder
from stepgrid.measures._text_scorer import TextScorer
from stepgrid.runtime import remembered
from stepgrid.scoring import Window, windows_of_requests

LEFT_TO_RIGHT = ("causal", "prefix")


class Reader(Protocol):
    """It reduces a text's batches one at a time. If it has `needs_states = False`, it may be given none."""

    def add(self, batch: "scoring.TextBatch") -> None: ...


class TextToRead(NamedTuple):
    documents: Sequence[str]
    window: int | None
    key: Hashable  # Equal for tasks that can share a pass.


def batches_of_text(
    text_scorer: TextScorer, text: TextToRead, *, with_states: bool
) -> Iterator["scoring.TextBatch"]:
    shared, scorer, most = text_scorer.shared, text_scorer.scorer(), text_scorer.max_length
    full_widths = scoring.full_widths(scorer, most)
    if shared.kind in LEFT_TO_RIGHT:
        text_scorer.note_appended_tokens()

    def build() -> list[Window]:
        if shared.kind not in LEFT_TO_RIGHT:
            return _whole_windows(text_scorer.encoder, text)
        requests, text_ids, _ = text_scorer.encoder.documents(text.documents, text.window)
        return windows_of_requests(requests, text_ids, full_widths)  # As `score_documents` has them.

    with quiet():
        key = "windows", text.key, shared.kind, most, repr(full_widths)
        windows = remembered(shared.tokenizer_cache.values, key, build)
    if not windows:
        raise InputError("The text has no tokens, so there is nothing to read.")
    text_scorer.note_rows(lambda: (window.ids[: window.width] for window in windows))
    return scoring.read_windows(scorer, windows, with_states=with_states)


def _whole_windows(encoder: Encoder, text: TextToRead) -> list[Window]:
    """For a model that reads in both directions. Each has the tokenizer's special tokens around it."""
    before, after = tokens_around(encoder.tokenizer)
    size = min(text.window or encoder.max_length, encoder.max_length - len(before) - len(after))
    encoded, windows = encoder.encode(text.documents, special=False), []
    for text_id, document in enumerate(text.documents):
        for start in range(0, len(encoded[document]), size):
            ids = encoded[document][start : start + size]
            kept = range(len(before), len(before) + len(ids))
            windows.append(Window(text_id, np.array([*before, *ids, *after], np.int32), range(0), kept))
    return windows


def needs_states(reader: Reader) -> bool:
    return getattr(reader, "needs_states", True)
