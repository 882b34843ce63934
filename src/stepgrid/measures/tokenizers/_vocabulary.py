"""What is in a vocabulary: another tokenizer's tokens, and the words that children know."""

import math
import os
import re
from collections.abc import Iterator

import numpy as np

from stepgrid._support import quiet
from stepgrid.corpora import Table, existing, plain_name, read_table
from stepgrid.errors import InputError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.measures.tokenizers._pieces import Pieces
from stepgrid.measures.tokenizers._task import TokenizerTask, ratio

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


class VocabularyOverlap(Measure):
    """`overlap`, the intersection over the union of a checkpoint's vocabulary and one or more others.

    Args:
        tokenizers: Each a folder, a hub repo or `repo@revision`.
    """

    _name = "overlap"

    def __init__(self, *tokenizers: str | os.PathLike[str]) -> None:
        if not tokenizers or not all(isinstance(name, str | os.PathLike) for name in tokenizers):
            raise InputError(
                "Name each tokenizer to compare with, as in VocabularyOverlap('runs/bpe/checkpoint-0')."
            )
        self._tokenizers = tokenizers

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        from stepgrid.checkpoints import fetch_named
        from stepgrid.weights import load_tokenizer

        others = []
        for name in self._tokenizers:
            with quiet(), fetch_named(name, weights=False) as fetched:
                others.append(sorted(Pieces(load_tokenizer(fetched)).vocabulary))
        return [TokenizerTask(label or self._name, _overlap, others, {})]


class WordAcquisition(Measure):
    """`acquired`, the share of some words that are one token. `open_items` has each `word` and its `age`.

    `analysis.acquisition_agreement` compares the order in which they are acquired with those ages.

    Args:
        path: A table of words and the ages at which children acquire them, such as CDI norms.
        field: The column of words; by default `item_definition`, or else `word`.
        age: The column of ages.
    """

    def __init__(self, path: str | os.PathLike[str], *, field: str | None = None, age: str = "aoa") -> None:
        self._path, self._age = existing(path), age
        self._name, self._fields = self._path.stem, [field] if field else ["item_definition", "word"]

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        table = read_table(self._path, lambda names: not names.isdisjoint(map(plain_name, self._fields)))
        field = next(filter(table.has, self._fields), self._fields[0])
        ages: dict[str, float] = {}
        for item, age in zip(table.texts(field), _ages(table, self._age), strict=True):
            if age is not None:  # a word with two senses gets the earlier age
                ages |= {word: min(age, ages.get(word, age)) for word in words_in_item(item)}
        if not ages:
            raise InputError(f"{self._path} has no single word with an age under {self._age!r}.")
        data = list(ages.items())[: options.count(len(ages))]
        return [TokenizerTask(label or self._name, _acquisition, data, {"acquired": True}, options)]


def words_in_item(item: str) -> list[str]:
    """A CDI item may have a gloss in brackets, marks, and alternatives. Phrases are left out."""
    alternatives = re.sub(r"\(.*?\)|\[.*?\]|[*!]", "", item.lower()).split("/")
    return [words[0] for words in map(str.split, alternatives) if len(words) == 1]


def _ages(table: Table, column: str) -> Iterator[float | None]:
    for row, cell in enumerate(table.texts(column, may_be_empty=True)):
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


def _overlap(pieces: Pieces, others: list[list[str]]) -> Outcome:
    own = pieces.vocabulary
    return Outcome({"overlap": ratio(len(own.intersection(*others)), len(own.union(*others)))})


def _acquisition(pieces: Pieces, data: list[tuple[str, float]]) -> Outcome:
    words, ages = map(list, zip(*data, strict=True))
    acquired = np.array([len(cut) == 1 and cut[0].known for cut in pieces.cut(words)], float)
    items = {"doc_id": np.arange(len(words)), "word": words, "age": np.array(ages), "acquired": acquired}
    return Outcome({"acquired": acquired.mean(), "n_items": len(words)}, items)
