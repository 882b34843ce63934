"""What every measure of a tokenizer shares, and any tokenizer's tokens as plain text."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result


class Piece(NamedTuple):
    text: str  # as the input spelled it; empty for the further bytes of one character
    known: bool


class Pieces:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    @cached_property
    def spellings(self) -> dict[int, str]:
        """By id. One that is only whitespace is empty, and part of a character keeps the token's own name."""
        tokenizer = self._tokenizer
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
        model = tokenizer.backend_tokenizer.model if tokenizer.is_fast else None
        continuing = getattr(model, "continuing_subword_prefix", None) or ""
        spellings = {}
        for token, number in tokenizer.get_vocab().items():
            if number not in special:
                text = tokenizer.convert_tokens_to_string([token.removeprefix(continuing) or token])
                spellings[number] = token if "\ufffd" in text else text.strip()
        return spellings

    @cached_property
    def vocabulary(self) -> set[str]:
        return set(self.spellings.values()) - {""}

    def cut(self, texts: Sequence[str]) -> list[list[Piece]]:
        """Each text as it would be cut after a space, which is how most words occur."""
        if not self._tokenizer.is_fast:
            raise RunError("This tokenizer cannot say where its tokens lie in a text. Use a tokenizer.json.")
        spaced = [f" {text}" for text in texts]
        encoded = self._tokenizer(
            spaced, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        rows = zip(spaced, encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [self._pieces(*row) for row in rows]

    def _pieces(self, text: str, ids: list[int], offsets: list[tuple[int, int]]) -> list[Piece]:
        pieces, start = [], 0
        for number, (first, stop) in zip(ids, offsets, strict=True):
            if self.spellings.get(number, text[first:stop].strip()):
                pieces.append(Piece("".join(text[start:stop].split()), number in self.spellings))
                start = stop
        return pieces


class TokenizerMeasure(Measure):
    """It loads no weights, and is worked out once for each tokenizer."""

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        def measure() -> Result:
            pieces = Pieces(checkpoint.tokenizer)
            result = self._measure(pieces)
            return Result({**(result.metrics or {}), "vocabulary_size": len(pieces.spellings)}, result.items)

        return checkpoint.per_tokenizer("result", measure)

    def _description(self, label: str, **details: Any) -> Description:
        return Description(label=label, follows=[], content=self.prepared, needs_weights=False, **details)

    @abstractmethod
    def _measure(self, pieces: Pieces) -> Result: ...


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
