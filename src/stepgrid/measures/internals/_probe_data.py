"""What a probe is trained and tested on: texts in which some spans have labels."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepgrid._support import nearest
from stepgrid.corpora import (
    CONLLU_SUFFIXES,
    TABLE_SUFFIXES,
    Source,
    plain_name,
    read_conllu,
    read_table,
    suffix_of,
)
from stepgrid.errors import InputError


class Span(NamedTuple):
    start: int  # In characters.
    stop: int
    label: str


class Example(NamedTuple):
    """A sentence whose words have labels, or a text that has one as a whole."""

    text: str
    spans: list[Span]
    is_whole: bool

    @property
    def labelled(self) -> list[tuple[str, str]]:
        return [(self.text[start:stop], label) for start, stop, label in self.spans]


def read_examples(
    source: Source, label: str | None, field: str | None, encoding: str | None
) -> list[Example]:
    if isinstance(source, Path) and suffix_of(source) in CONLLU_SUFFIXES:
        return _labelled_words(source, label or "upos", encoding)
    if isinstance(source, Path) and suffix_of(source) not in (*TABLE_SUFFIXES, ".xls"):
        raise InputError(
            f"{source} is neither CoNLL-U nor a table. End its name in .conllu, or in .csv, .tsv or .jsonl."
        )
    label, fields = label or "label", [field] if field else ["text", "sentence"]
    wanted = set(map(plain_name, [label, *fields]))
    table = read_table(source, lambda header: bool(wanted & header), encoding)
    texts = table.texts(next((name for name in fields if table.has(name)), fields[0]))
    return [
        Example(text, [Span(0, len(text), name.strip())], is_whole=True)
        for text, name in zip(map(str.strip, texts), table.texts(label), strict=True)
    ]


def _labelled_words(path: Path, label: str, encoding: str | None) -> list[Example]:
    """Every word follows a space, so that its tokens are the same wherever it stands."""
    sentences, examples = read_conllu(path, encoding), []
    for sentence in sentences:
        stops = accumulate(1 + len(word) for word in sentence.words)
        spans = [
            Span(stop - len(word), stop, known[label.lower()])
            for word, stop, known in zip(sentence.words, stops, sentence.annotations, strict=True)
            if label.lower() in known
        ]
        if spans:
            examples.append(Example(" " + " ".join(sentence.words), spans, is_whole=False))
    if not examples:
        names = sorted({name for sentence in sentences for known in sentence.annotations for name in known})
        raise InputError(f"No word in {path} has the label {label!r}. {nearest(label.lower(), names)}")
    return examples


class Labels:
    """The classes of a training set, and the two ways to label a word without a model."""

    def __init__(self, train: Sequence[Example], seed: int) -> None:
        pairs = [pair for example in train for pair in example.labelled]
        self._seed, self._counts = seed, Counter(label for _, label in pairs)
        self.numbers = {label: number for number, label in enumerate(sorted(self._counts))}
        self._shares = np.cumsum([self._counts[label] for label in self.numbers]) / len(pairs)
        self._by_word: dict[str, Counter[str]] = defaultdict(Counter)
        for word, label in pairs:
            self._by_word[word][label] += 1

    def of(self, example: Example) -> np.ndarray:
        """[span, 2]: the number of its label, or -1 if training lacks it, and that of its control label."""
        return np.array(
            [(self.numbers.get(label, -1), self._control(word)) for word, label in example.labelled]
        )

    def baseline(self, test: Sequence[Example]) -> float:
        """The accuracy of giving each word its most frequent label, and a new word the commonest of all."""
        pairs = [pair for example in test for pair in example.labelled]
        right = sum(
            self._by_word.get(word, self._counts).most_common(1)[0][0] == label for word, label in pairs
        )
        return right / len(pairs)

    def _control(self, word: str) -> int:
        """A label that is drawn once for each word, as often as training has it (Hewitt and Liang 2019)."""
        draw = int.from_bytes(hashlib.sha256(f"{self._seed} {word}".encode()).digest()[:6]) / 2**48
        return int(np.searchsorted(self._shares, draw, side="right"))
