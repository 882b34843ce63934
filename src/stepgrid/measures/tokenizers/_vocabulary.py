"""What is in a vocabulary: another tokenizer's tokens, and the words that children know."""

import math
import os
import re
from collections.abc import Iterator

import numpy as np

from stepgrid._support import listing, warn
from stepgrid.corpora import Table, Unreadable, checked_encoding, existing, plain_name, read_table, stem_of
from stepgrid.errors import InputError
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.tokenizers._base import Pieces, TokenizerMeasure, ratio

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_SUMMARIES = {"total", "totals", "subtotal", "sum", "mean", "average", "avg", "median", "overall", "sd"}


class VocabularyOverlap(TokenizerMeasure):
    """`overlap`, the intersection over the union of a checkpoint's vocabulary and one or more others.

    Args:
        tokenizers: Each a folder, a hub repo or `repo@revision`.
    """

    version = 1

    def __init__(self, *tokenizers: str | os.PathLike[str]) -> None:
        if not tokenizers or not all(isinstance(name, str | os.PathLike) for name in tokenizers):
            raise InputError(
                "Name each tokenizer to compare with, as in VocabularyOverlap('runs/bpe/checkpoint-0')."
            )
        self._tokenizers = tokenizers

    def __repr__(self) -> str:
        return f"VocabularyOverlap({listing(self._tokenizers)})"

    def prepare(self) -> list[list[str]]:
        from stepgrid.checkpoints import fetch_named
        from stepgrid.weights import load_tokenizer

        vocabularies = []
        for name in self._tokenizers:
            with fetch_named(name, weights=False) as fetched:
                vocabularies.append(sorted(Pieces(load_tokenizer(fetched)).vocabulary))
        return vocabularies

    def describe(self) -> Description:
        return self._description("overlap")

    def _measure(self, pieces: Pieces) -> Result:
        ours, others = pieces.vocabulary, self.prepared
        return Result({"overlap": ratio(len(ours.intersection(*others)), len(ours.union(*others)))})


class WordAcquisition(TokenizerMeasure):
    """`acquired`, the share of some words that are one token. `open_items` has each `word` and its `age`.

    `analysis.acquisition_agreement` compares the order in which they are acquired with those ages.

    Args:
        path: A table of words and the ages at which children acquire them, such as CDI norms.
        field: The column of words; by default `item_definition`, or else `word`.
        age: The column of ages.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        field: str | None = None,
        age: str = "aoa",
        encoding: str | None = None,
    ) -> None:
        self._path, self._age, self._encoding = existing(path), age, checked_encoding(encoding)
        self._fields = [field] if field else ["item_definition", "word"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> list[tuple[str, float]]:
        headers = {plain_name(name) for name in self._fields}
        table = read_table(self._path, lambda names: not names.isdisjoint(headers), self._encoding)
        field = next(filter(table.has, self._fields), self._fields[0])
        ages: dict[str, float] = {}
        rows = zip(table.texts(field), _ages(table, self._age), strict=True)
        with_ages = [(item, age) for item, age in rows if age is not None]
        for item, age in _without_summaries(with_ages, table.name):
            # A word with two senses gets the earlier age.
            ages |= {word: min(age, ages.get(word, age)) for word in words_in_item(item)}
        if not ages:
            raise InputError(f"{self._path} has no single word with an age under {self._age!r}.")
        return self.limited(list(ages.items()))

    def describe(self) -> Description:
        return self._description(stem_of(self._path), higher_is_better={"acquired": True})

    def _measure(self, pieces: Pieces) -> Result:
        words, ages = map(list, zip(*self.prepared, strict=True))
        acquired = np.array([len(cut) == 1 and cut[0].known for cut in pieces.cut(words)], float)
        return Result(
            {"acquired": acquired.mean()}, {"word": words, "age": np.array(ages), "acquired": acquired}
        )


def words_in_item(item: str) -> list[str]:
    """A CDI item may have a gloss in brackets, marks, and alternatives. Phrases are left out."""
    alternatives = re.sub(r"\(.*?\)|\[.*?\]|[*!]", "", item.lower()).split("/")
    return [words[0] for words in map(str.split, alternatives) if len(words) == 1]


def _without_summaries(rows: list[tuple[str, float]], table: str) -> list[tuple[str, float]]:
    """A row such as "Total" is a word only if it lies among the others, and is no sum or mean of them."""
    named = {n for n, (item, _) in enumerate(rows) if item.strip(" :*").lower() in _SUMMARIES}
    others = [age for n, (_, age) in enumerate(rows) if n not in named]
    if not (named and others):
        return rows
    last_word = max(set(range(len(rows))) - named)
    summaries = [
        n
        for n in sorted(named)
        if n > last_word or np.isclose(rows[n][1], [sum(others), np.mean(others)], atol=0.005).any()
    ]
    if summaries:
        warn(
            f"In {table}, {listing(repr(rows[n][0]) for n in summaries)} was taken for a summary of the "
            "other rows, and left out. If it is a word, move it above the last row."
        )
    return [row for n, row in enumerate(rows) if n not in summaries]


def _ages(table: Table, column: str) -> Iterator[float | None]:
    for row, stored in enumerate(table.cells(column)):
        # An age is a number however it is formatted, and #N/A is how a sheet says that there is none.
        is_usable = isinstance(stored, Unreadable) and (
            stored.value == "#N/A" or isinstance(stored.value, int | float)
        )
        cell = table.text(stored.value if is_usable else stored, row, column, may_be_empty=True)
        if cell.strip().lower() in _MISSING:
            yield None
            continue
        try:
            age = float(cell.replace(",", "."))
        except ValueError:
            age = math.nan
        if not math.isfinite(age):
            raise InputError(
                f"{table.where(row)} has {cell!r:.40} under {column!r}. Give a number, or nothing."
            )
        yield age
