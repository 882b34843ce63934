"""What the measures that read a text share."""

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stepgrid._support import counted, whole_number
from stepgrid.corpora import checked_encoding, existing, read_documents, tokens_around
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._text_reader import LEFT_TO_RIGHT

if TYPE_CHECKING:
    from torch import Tensor

    from stepgrid.scoring import TextBatch


POOLINGS = ("tokens", "last", "mean")
_PLENTY_OF_CHARACTERS = 100_000  # Any tokenizer makes enough tokens of these for any statistic.


class TextMeasure(Measure):
    """It reads what `TextLoss` reads, in the same windows, and so can share a pass with it."""

    prepared: list[str]

    def __init__(
        self,
        text: str | os.PathLike[str],
        *,
        field: str = "text",
        sequence_length: int | None = None,
        encoding: str | None = None,
    ) -> None:
        self._path, self._field, self._encoding = existing(text), field, checked_encoding(encoding)
        self._length = (
            None if sequence_length is None else whole_number("sequence_length", sequence_length, least=1)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> list[str]:
        return self.limited(read_documents(self._path, self._field, self._encoding))

    def _description(self, label: str, settings: Mapping[str, Any], **details: Any) -> Description:
        return Description(
            label=label,
            follows=["limit", "add_bos_token", "max_length"],
            settings={"sequence_length": self._length, **settings},
            context_length=self._length,
            reads=self.prepared,
            **{"content": self.prepared, **details},
        )

    def _check_rows(self, checkpoint: LoadedCheckpoint, pooling: str, least: int, purpose: str) -> None:
        """Refuse a text that is sure to give too few rows of states."""
        is_long = sum(map(len, self.prepared)) > _PLENTY_OF_CHARACTERS
        if len(self.prepared) >= least or (is_long and pooling == "tokens"):
            return

        def token_counts() -> list[int]:
            return list(map(len, checkpoint.tokenizer(self.prepared, verbose=False)["input_ids"]))

        # Special tokens can take some of a window, so this may count too many, but never too few.
        window = max(1, min(self._length or math.inf, checkpoint.max_length - 2))
        per_row = 1 if pooling == "tokens" else window
        counts = checkpoint.per_tokenizer("token counts", token_counts)
        self._require_rows(sum(math.ceil((count + 1) / per_row) for count in counts), pooling, least, purpose)

    def _require_rows(self, count: int, pooling: str, least: int, purpose: str) -> None:
        if count < least:
            unit = "token" if pooling == "tokens" else "window"
            remedy = "" if pooling == "tokens" else ", a lower sequence_length, or pooling='tokens'"
            raise InputError(
                f"{purpose} needs at least {least} {unit}s, and {self._path.name} has no more than "
                f"{counted(count, unit)}. Give more text{remedy}."
            )


def pooled(batch: "TextBatch", layer: int, pooling: str) -> "Tensor":
    """[row, feature], in float64: a row for each token, or one for each window."""
    import torch

    states = batch.states[layer].double()
    if pooling == "tokens" or not len(states):
        return states
    windows = states.split([len(window.kept) for window in batch.windows if window.kept])
    return torch.stack([window[-1] if pooling == "last" else window.mean(0) for window in windows])


def ends_of_row(checkpoint: LoadedCheckpoint) -> tuple[list[int], list[int]]:
    """The tokens around a row."""
    if checkpoint.kind in LEFT_TO_RIGHT:
        return [checkpoint.start_token_id], []
    return tokens_around(checkpoint.tokenizer)
