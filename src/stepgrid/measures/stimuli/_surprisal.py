"""The surprisal of words in their context."""

import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.corpora import (
    TABLE_SUFFIXES,
    Source,
    checked_encoding,
    format_of,
    is_frame,
    lines_of,
    plain_name,
    read_documents,
    read_table,
    read_text,
    stem_of,
    table_source,
    word_spans,
)
from stepgrid.errors import InputError, RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result

_Offsets = list[list[tuple[int, int]]]  # For each text, where each token starts and stops, in characters.


class _Occurrence(NamedTuple):
    word: str
    text: int
    position: int
    start: int  # in characters
    stop: int


class _Passages(NamedTuple):
    texts: dict[int, str]  # Those that hold a wanted word, by their number in the file.
    occurrences: list[_Occurrence]


class Surprisal(Measure):
    """Each word's surprisal in bits, summed over its tokens, given the rest of its line before it.

    `open_items` has a row for every occurrence, with `word`, `surprisal`, `text_id`, `position`
    and `chance_surprisal`. The Dataset has their mean. `limit` counts lines that hold a word.

    Args:
        path: Text as for `TextLoss`, where each line is a context of its own; or a table or DataFrame with a
            column `text` or `sentence`.
        words: A list, a file with one a line, or a table with a column `word`. They match whole
            words in any case. Chinese, Japanese and Thai are matched character by character.
            By default, every word.
        field: The column or key of the text.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1
    prepared: _Passages

    def __init__(
        self,
        path: str | os.PathLike[str] | pd.DataFrame,
        *,
        words: Iterable[str] | str | os.PathLike[str] | None = None,
        field: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._path, self._field, self._encoding = table_source(path), field, checked_encoding(encoding)
        is_file = isinstance(self._path, Path)
        self._name = str(self._path) if is_file else "the DataFrame"
        self._label = stem_of(self._path) if is_file else "surprisal"
        self._words: Source | list[str] | None = None
        if words is not None:
            self._words = (
                table_source(words)
                if isinstance(words, str | os.PathLike) or is_frame(words)
                else list(words)
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name})"

    def prepare(self) -> _Passages:
        texts, wanted = self._read_texts(), self._wanted_words()
        most_words = max((len(word_spans(word)) for word in wanted or ()), default=1)
        by_text = [
            own
            for number, text in enumerate(texts)
            if (own := _occurrences(text, number, wanted, most_words))
        ]
        if not by_text:
            raise InputError(f"None of the words occurs in {self._name}.")
        if absent := sorted(set((wanted or {}).values()) - {o.word for own in by_text for o in own}):
            warn(f"{self._name} lacks {counted(len(absent), 'word')} of those asked for: {listing(absent)}.")
        occurrences = [occurrence for own in self.limited(by_text) for occurrence in own]
        return _Passages({occurrence.text: texts[occurrence.text] for occurrence in occurrences}, occurrences)

    def describe(self) -> Description:
        return Description(
            label=self._label,
            higher_is_better={"surprisal": False},
            follows=["masked_scoring", "max_length"],
            content=self.prepared,
            kinds=["causal", "prefix", "masked"],
        )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        texts, occurrences = self.prepared
        (first, stop), shared = checkpoint.per_tokenizer(
            "spans", lambda: _align(self.prepared, checkpoint.tokenizer)
        )
        if shared:
            checkpoint.warn(
                f"In {self._label}, {counted(shared, 'word')} begin or end within a token of "
                f"{checkpoint.model_name}. Each is given that whole token's surprisal."
            )
        scores = checkpoint.score_documents(texts.values(), special_tokens=False)
        running_total = np.concatenate([[0], np.cumsum(scores.logprobs)])
        bits = (running_total[first] - running_total[stop]) / math.log(2)
        words, text_ids, positions, *_ = zip(*occurrences, strict=True)
        items = {
            "word": list(words),
            "surprisal": bits,
            "text_id": np.array(text_ids, dtype=float),
            "position": np.array(positions, dtype=float),
            "n_tokens": (stop - first).astype(float),
            "chance_surprisal": np.full(len(bits), math.log2(checkpoint.vocabulary_size)),
        }
        n_windows = dict(zip(texts, np.bincount(scores.window_texts), strict=True))
        n_truncated = sum(n_windows[text_id] > 1 for text_id in text_ids)
        return Result({"surprisal": bits.mean(), "n_truncated": n_truncated}, items)

    def _read_texts(self) -> list[str]:
        if _is_table(self._path):
            return self._column(self._path, [self._field] if self._field else ["text", "sentence"])
        return lines_of(read_documents(self._path, self._field or "text", self._encoding))

    def _wanted_words(self) -> dict[str, str] | None:
        """The words as given, by the form in which they are matched. None means every word."""
        words = self._words
        if isinstance(words, Path | pd.DataFrame) and _is_table(words):
            words = self._column(words, ["word"])
        elif isinstance(words, Path):
            words = read_text(words, self._encoding).split("\n")
        if words is None:
            return None
        return {
            unicodedata.normalize("NFC", _folded(word)): word.strip()
            for word in map(str, words)
            if word.strip()
        }

    def _column(self, path: Source, names: list[str]) -> list[str]:
        table = read_table(
            path, lambda header: any(plain_name(name) in header for name in names), self._encoding
        )
        return table.texts(next((name for name in names if table.has(name)), names[0]))


def _is_table(source: Source) -> bool:
    return not isinstance(source, Path) or format_of(source) in TABLE_SUFFIXES


def _align(passages: _Passages, tokenizer: Any) -> tuple[np.ndarray, int]:
    """Each occurrence's tokens, and how many occurrences share a token with a neighbour."""
    if not tokenizer.is_fast:
        raise RunError("Surprisal needs a fast tokenizer, which can say where each token came from.")
    encoded = tokenizer(list(passages.texts.values()), add_special_tokens=False, return_offsets_mapping=True)
    by_text = encoded["offset_mapping"]
    return _token_spans(passages, by_text), _count_sharing_a_token(passages, by_text)


def _token_spans(passages: _Passages, offsets_by_text: _Offsets) -> np.ndarray:
    """[2, occurrence]: its first token and the one after its last, counted over all the texts' tokens."""
    places, before = {}, 0
    for number, offsets in zip(passages.texts, offsets_by_text, strict=True):
        places[number] = before, np.array(offsets).reshape(-1, 2)
        before += len(offsets)
    spans = []
    for occurrence in passages.occurrences:
        before, edges = places[occurrence.text]
        first, stop = _span_in_text(occurrence, passages.texts[occurrence.text], edges)
        spans.append((before + first, before + stop))
    return np.array(spans).T


def _span_in_text(occurrence: _Occurrence, text: str, offsets: np.ndarray) -> tuple[int, int]:
    """`offsets` has the first and the last character of each of the text's tokens."""
    start = occurrence.start
    first = int(np.searchsorted(offsets[:, 1], start, side="right"))
    stop = int(np.searchsorted(offsets[:, 0], occurrence.stop))
    # The space before a word belongs to it, also where it is a token of its own.
    if first and text[start - 1 : start] == " " and offsets[first - 1, 0] >= start - 1:
        first -= 1
    if stop <= first:
        raise RunError(f"The tokenizer gives no token for {occurrence.word!r} in {text!r:.60}.")
    return first, stop


def _folded(word: str) -> str:
    return " ".join(word.casefold().replace("\u2019", "'").split())


def _occurrences(text: str, number: int, wanted: dict[str, str] | None, most_words: int) -> list[_Occurrence]:
    """A wanted entry may be a phrase, such as 'ice cream', or several characters of an unspaced script."""
    spans, found = word_spans(text), []
    for position, (start, _) in enumerate(spans):
        for _, stop in spans[position : position + most_words]:
            form = _folded(text[start:stop])
            if word := form if wanted is None else wanted.get(unicodedata.normalize("NFC", form)):
                found.append(_Occurrence(word, number, position, start, stop))
    return found


def _count_sharing_a_token(passages: _Passages, offsets_by_text: _Offsets) -> int:
    """Words of an unspaced script can begin or end in the middle of a token."""
    inner_edges = set()
    for (number, text), offsets in zip(passages.texts.items(), offsets_by_text, strict=True):
        inside = (at for start, stop in offsets for at in range(start + 1, stop))
        inner_edges |= {(number, at) for at in inside if text[at - 1 : at + 1].isalpha()}
    return sum(
        (o.text, o.start) in inner_edges or (o.text, o.stop) in inner_edges for o in passages.occurrences
    )
