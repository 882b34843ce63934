"""Rows of a text that are read for their states and predictions. No torch: they depend on no weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepgrid.scoring.plan._row_plan import Ints, Request


@dataclass(frozen=True, eq=False)
class Window:
    """One row of a forward pass.

    Attributes:
        text_id: Which of the texts it is from.
        ids: Its tokens. The last may be predicted without being read.
        predicted: The places in `ids` of the tokens that are predicted.
        kept: The places of the tokens whose states are kept.
        offset: How many tokens the windows before it predict, over all texts.
    """

    text_id: int
    ids: Ints
    predicted: range
    kept: range
    offset: int = 0

    def __post_init__(self) -> None:
        self.ids.flags.writeable = False  # Every task and checkpoint that reads the text is given these.

    @property
    def width(self) -> int:
        """How many tokens the model reads."""
        return max(self.predicted.stop - 1, self.kept.stop) if self.predicted else len(self.ids)


def windows_of_requests(
    requests: Sequence[Request], text_ids: Sequence[int], full_widths: Sequence[float]
) -> list[Window]:
    """Each predicts its request's continuation, and keeps the states of the same tokens.

    Scoring has no need to read the last token. It is read for its state, unless the row has one of
    `full_widths` without it, past which a model would fail or change its predictions.
    """
    windows, offset = [], 0
    for number, (context, continuation) in enumerate(requests):
        ids, text_id = np.array([*context, *continuation], dtype=np.int32), text_ids[number]
        first = len(context)
        # A tokenizer's own BOS comes after the start token. Like that one, its states are huge outliers.
        if (not number or text_ids[number - 1] != text_id) and ids[first] == ids[0]:
            first += 1
        kept = range(first, len(ids) - (len(ids) - 1 in full_widths))
        windows.append(Window(text_id, ids, range(len(context), len(ids)), kept, offset))
        offset += len(continuation)
    return windows
