"""Span corruption: rows of an input with spans cut out, and a target that gives them back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepgrid.corpora._tokens import Documents
from stepgrid.errors import InputError


class Lengths(NamedTuple):
    """A row reads raw + 1 tokens, and has `inputs` and then `targets` + 1: one more, for the label shift."""

    raw: int
    inputs: int
    targets: int
    spans: int

    @classmethod
    def of(cls, sequence_length: int, noise_density: float = 0.15, mean_span_length: float = 3) -> "Lengths":
        """The most raw tokens that fit. They may fall short of the length, and the rest is padding."""
        if not 0 < noise_density < 1 or not mean_span_length >= 1:
            raise InputError(
                "noise_density must lie between 0 and 1 and mean_span_length be 1 or more, "
                f"not {noise_density} and {mean_span_length}."
            )
        for raw in range(sequence_length, 0, -1):
            noise = round(raw * noise_density)
            spans = round(noise / mean_span_length)
            if raw + 2 * spans + 2 <= sequence_length:
                if 1 <= spans <= min(noise, raw - noise):
                    return cls(raw, raw - noise + spans + 1, noise + spans + 1, spans)
                break
        raise InputError(
            f"sequence_length={sequence_length} is too short for one span at noise_density="
            f"{noise_density} and mean_span_length={mean_span_length}. Use a longer one."
        )

    @property
    def hidden(self) -> int:
        return self.targets - self.spans


@dataclass(frozen=True)
class Markers:
    sentinels: Sequence[int]
    separator: int
    end_of_document: int | None

    @classmethod
    def of(cls, tokenizer: Any, spans: int, *, seq2seq: bool = False) -> "Markers":
        """T5 has no separator but its end token, so nothing then marks where a document ends."""
        names = [str(token) for token in tokenizer.extra_special_tokens]
        # Saving and loading can reorder these, and T5's ids run backwards.
        numbered = {int(m[1]): m[0] for name in names if (m := re.fullmatch(r"<extra_id_(\d+)>", name))}
        sentinels = tokenizer.convert_tokens_to_ids([numbered[n] for n in sorted(numbered)] or names)
        if len(sentinels) < spans:
            raise InputError(
                f"A row has {spans} spans, but the tokenizer has {len(sentinels)} sentinels (additional "
                "special tokens). Use a shorter sequence_length, or a model trained on span corruption."
            )
        separator, end = tokenizer.sep_token_id, tokenizer.eos_token_id
        if seq2seq and separator in (None, end):
            separator, end = end, None
        if separator in (None, end):
            raise InputError("The tokenizer needs a sep_token other than its end-of-document token.")
        return cls(sentinels, separator, end)


def corrupt(
    window: Sequence[int], lengths: Lengths, markers: Markers, seed: int, number: int
) -> tuple[list[int], list[int]]:
    """Input and target. They depend on the seed and the window's number, and not on what was read before."""
    generator = np.random.default_rng([seed, number])
    hidden = _runs(lengths.hidden, lengths.spans, generator)
    kept = _runs(lengths.raw + 1 - lengths.hidden, lengths.spans, generator)
    return interleave(window, kept, hidden, markers)


def interleave(
    window: Sequence[int], kept: Sequence[int], hidden: Sequence[int], markers: Markers
) -> tuple[list[int], list[int]]:
    inputs: list[int] = []
    targets: list[int] = []
    at = 0
    for keep, hide, sentinel in zip(kept, hidden, markers.sentinels, strict=False):
        inputs += [*window[at : at + keep], sentinel]
        targets += [sentinel, *window[at + keep : at + keep + hide]]
        at += keep + hide
    return [*inputs, markers.separator], [*targets, markers.separator]


def _runs(items: int, count: int, generator: np.random.Generator) -> list[int]:
    cuts = np.sort(generator.choice(items - 1, count - 1, replace=False)) + 1
    return np.diff([0, *cuts, items]).tolist()


def shuffled(count: int, seed: int) -> np.ndarray:
    """An order of rows. Neighbouring windows share a document, which makes poor batches and samples."""
    return np.random.RandomState(seed).permutation(count)


def tokenised(documents: Sequence[str], tokenizer: Any, end: int | None) -> Documents:
    """Text that spells a special token stays text."""
    options = {"add_special_tokens": False, "split_special_tokens": True}
    encoded = tokenizer(list(documents), **options)["input_ids"] if documents else []
    return Documents.of([ids if end is None else [*ids, end] for ids in encoded])
