"""The surprisal of words in their context."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepgrid._support import counted, digest, listing, warn
from stepgrid.corpora import (
    TABLE_SUFFIXES,
    existing,
    lines_of,
    plain_name,
    read_documents,
    read_table,
    read_text,
)
from stepgrid.errors import InputError, RunError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.results._records import TaskInfo

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject

_WORD = re.compile(r"\w[\w\u0300-\u036f]*(?:['\u2019-][\w\u0300-\u036f]+)*")


class _Occurrence(NamedTuple):
    word: str
    text: int
    position: int
    start: int  # in characters
    stop: int


class Surprisal(Measure):
    """Each word's surprisal in bits, summed over its tokens, given the rest of its line before it.

    `open_items` has a row for every occurrence, with `word`, `surprisal`, `text_id`, `position`
    and `chance_surprisal`. The Dataset has their mean. `limit` counts lines that hold a word.

    Args:
        path: Text as for `TextLoss`, where each line is a context of its own; or a table with a
            column `text` or `sentence`.
        words: A list, a file with one a line, or a table with a column `word`. They match whole
            words in any case. By default, every word.
        field: The column or key of the text.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        words: Iterable[str] | str | os.PathLike[str] | None = None,
        field: str | None = None,
    ) -> None:
        self._path, self._field = existing(path), field
        self._name = self._path.stem
        self._words = (
            None
            if words is None
            else existing(words)
            if isinstance(words, str | os.PathLike)
            else list(words)
        )

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        if self._path.suffix.lower() in TABLE_SUFFIXES:
            texts = _column(self._path, [self._field] if self._field else ["text", "sentence"])
        else:
            documents = read_documents(self._path, self._field or "text")
            texts = lines_of(documents)
        wanted = self._wanted()
        by_text = [own for number, text in enumerate(texts) if (own := _occurrences(text, number, wanted))]
        if not by_text:
            raise InputError(f"None of the words occurs in {self._path}.")
        if absent := sorted(set((wanted or {}).values()) - {o.word for own in by_text for o in own}):
            warn(f"{self._path} lacks {counted(len(absent), 'word')} of those asked for: {listing(absent)}.")
        occurrences = [occurrence for own in by_text[: options.count(len(by_text))] for occurrence in own]
        used = {occurrence.text: texts[occurrence.text] for occurrence in occurrences}
        settings, variant = options.settings("limit", "dtype", "masked_scoring")
        key = digest("surprisal", settings, used, occurrences)
        info = TaskInfo(label or self._name, key, settings, variant, None, {"surprisal": False})
        return [_SurprisalTask(info, used, occurrences)]

    def _wanted(self) -> dict[str, str] | None:
        """The words as given, by the form in which they are matched."""
        words = self._words
        if isinstance(words, Path):
            words = (
                _column(words, ["word"])
                if words.suffix.lower() in TABLE_SUFFIXES
                else read_text(words).split("\n")
            )
        return None if words is None else {_folded(str(w)): str(w).strip() for w in words if str(w).strip()}


class _SurprisalTask(Task):
    def __init__(self, info: TaskInfo, texts: dict[int, str], occurrences: list[_Occurrence]) -> None:
        self.info, self._texts, self._occurrences = info, texts, occurrences

    def run(self, subject: "Subject") -> Outcome:
        subject.require_kind("Surprisal", "causal", "prefix", "masked")
        first, stop = subject.once((self.info.key, "spans"), lambda: self._token_spans(subject))
        texts = list(self._texts.values())
        scored = subject.score(self.info.key, lambda encoder: encoder.documents(texts, special=False))
        running = np.concatenate([[0], np.cumsum(scored.scores.logprobs)])
        bits = (running[first] - running[stop]) / math.log(2)
        words, text_ids, positions, *_ = zip(*self._occurrences, strict=True)
        items = {
            "doc_id": np.arange(len(bits)),
            "word": list(words),
            "surprisal": bits,
            "text_id": np.array(text_ids, dtype=float),
            "position": np.array(positions, dtype=float),
            "n_tokens": (stop - first).astype(float),
            "chance_surprisal": np.full(len(bits), math.log2(subject.scorer.head.vocabulary)),
        }
        windowed = {
            number for number, n in zip(self._texts, np.bincount(scored.owners), strict=True) if n > 1
        }
        metrics = {
            "surprisal": bits.mean(),
            "n_items": len(bits),
            "n_truncated": sum(t in windowed for t in text_ids),
        }
        return subject.outcome(metrics, items=items)

    def _token_spans(self, subject: "Subject") -> np.ndarray:
        """[2, occurrence]: its first token and the one after its last, among all the texts' tokens."""
        if not subject.tokenizer.is_fast:
            raise RunError("Surprisal needs a fast tokenizer, which can say where each token came from.")
        encoded = subject.tokenizer(
            list(self._texts.values()), add_special_tokens=False, return_offsets_mapping=True
        )
        places, before = {}, 0
        for number, offsets in zip(self._texts, encoded["offset_mapping"], strict=True):
            places[number] = before, np.array(offsets).reshape(-1, 2)
            before += len(offsets)
        spans = []
        for occurrence in self._occurrences:
            before, offsets = places[occurrence.text]
            text, start = self._texts[occurrence.text], occurrence.start
            first = int(np.searchsorted(offsets[:, 1], start, side="right"))
            stop = int(np.searchsorted(offsets[:, 0], occurrence.stop))
            # The space before a word belongs to it, also where it is a token of its own.
            if first and text[start - 1 : start] == " " and offsets[first - 1, 0] >= start - 1:
                first -= 1
            if stop <= first:
                raise RunError(f"The tokenizer gives no token for {occurrence.word!r} in {text!r:.60}.")
            spans.append((before + first, before + stop))
        return np.array(spans).T


def _column(path: Path, names: list[str]) -> list[str]:
    table = read_table(path, lambda header: any(plain_name(name) in header for name in names))
    return table.texts(next((name for name in names if table.has(name)), names[0]))


def _folded(word: str) -> str:
    return " ".join(word.casefold().replace("\u2019", "'").split())


def _occurrences(text: str, number: int, wanted: dict[str, str] | None) -> list[_Occurrence]:
    """A wanted entry may be a phrase of up to four words, such as 'ice cream'."""
    matches, found = list(_WORD.finditer(text)), []
    for position, first in enumerate(matches):
        for last in matches[position : position + (1 if wanted is None else 4)]:
            form = _folded(text[first.start() : last.end()])
            if word := form if wanted is None else wanted.get(form):
                found.append(_Occurrence(word, number, position, first.start(), last.end()))
    return found
