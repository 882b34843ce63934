"""The surprisal of words in their context."""

import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from stepgrid._support import counted, flag, listing, warn, whole_number
from stepgrid.corpora import (
    TABLE_SUFFIXES,
    Source,
    checked_encoding,
    is_frame,
    lines_of,
    plain_name,
    read_documents,
    read_table,
    read_text,
    stem_of,
    suffix_of,
    table_source,
    word_spans,
)
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.stimuli._occurrences import Passages, align, folded, occurrences_in, parts_in
from stepgrid.measures.stimuli._word_surprisal import checked_layout, spans_between_spaces, word_surprisals
from stepgrid.scoring import offsets_of


class Surprisal(Measure):
    """Each word's surprisal in bits, summed over its tokens, given the rest of its line before it.

    `open_items` has a row for every occurrence, with `word`, `surprisal`, `text_id`, `position`
    and `chance_surprisal`. The Dataset has their mean. `limit` counts lines that hold a word.

    Args:
        path: Text as for `TextLoss`, where each line is a context of its own; or a table or DataFrame with a
            column `text` or `sentence`.
        words: A list, a file with one a line, or a table with a column `word`. They match whole
            words in any case, also on either side of an apostrophe. Chinese, Japanese and Thai are matched
            character by character. By default, every word.
        field: The column or key of the text.
        encoding: Of the text, such as "cp1250". By default it is detected.
        corrected: Count the chance that a word ends where it does, as studies of reading should. Words are
            then split at spaces, with their punctuation, and only causal models can be scored.
        sequence_length: With `corrected`, the window in which a long line is read. By default 1,022 tokens.
    """

    version = 1
    prepared: Passages

    def __init__(
        self,
        path: str | os.PathLike[str] | pd.DataFrame,
        *,
        words: Iterable[str] | str | os.PathLike[str] | None = None,
        field: str | None = None,
        encoding: str | None = None,
        corrected: bool = False,
        sequence_length: int | None = None,
    ) -> None:
        self._corrected = flag("corrected", corrected)
        self._window = (
            None if sequence_length is None else whole_number("sequence_length", sequence_length, least=1)
        )
        if self._window and not corrected:
            raise InputError(
                "Surprisal takes sequence_length only with corrected=True. Otherwise use max_length."
            )
        self._path, self._field, self._encoding = table_source(path), field, checked_encoding(encoding)
        is_file = isinstance(self._path, Path)
        self._name = str(self._path) if is_file else "the DataFrame"
        self._label = stem_of(self._path) if is_file else "surprisal"
        self._words: Source | list[str] | None = None
        if isinstance(words, str | os.PathLike) or is_frame(words):
            self._words = table_source(words)
        elif words is not None:
            self._words = list(words)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name})"

    def prepare(self) -> Passages:
        texts, wanted = self._read_texts(), self._wanted_words()
        split = spans_between_spaces if self._corrected else word_spans
        if self._corrected:
            texts = [" ".join(text.split()) for text in texts]
        most_words = max((len(split(word)) for word in wanted or ()), default=1)
        by_text, unscored = [], []
        for number, text in enumerate(texts):
            spans = split(text)
            found = occurrences_in(text, spans, number, wanted, most_words)
            parts = parts_in(text, spans, number, wanted) if wanted else []
            if self._corrected:
                unscored += [text[slice(*spans[part.position])] for part in parts]
            else:
                found = sorted([*found, *parts], key=lambda occurrence: occurrence.start)
            if found:
                by_text.append(found)
        if unscored:
            warn(
                f"With corrected=True, a word runs from one space to the next, so those asked for are not "
                f"scored within {listing(dict.fromkeys(unscored))}. To score these, add them to words."
            )
        if not by_text:
            raise InputError(f"None of the words occurs in {self._name}.")
        if absent := sorted(set((wanted or {}).values()) - {o.word for found in by_text for o in found}):
            warn(f"{self._name} lacks {counted(len(absent), 'word')} of those asked for: {listing(absent)}.")
        occurrences = [occurrence for found in self.limited(by_text) for occurrence in found]
        return Passages({occurrence.text: texts[occurrence.text] for occurrence in occurrences}, occurrences)

    def describe(self) -> Description:
        return Description(
            label=self._label,
            higher_is_better={"surprisal": False},
            follows=["masked_scoring", "max_length"],
            settings={"corrected": True, "sequence_length": self._window} if self._corrected else {},
            content=self.prepared,
            kinds=["causal"] if self._corrected else ["causal", "prefix", "masked"],
            context_length=self._window and self._window + 1,
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        if self._corrected:
            checked_layout(checkpoint, list(self.prepared.texts.values()), self._window)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        surprisals = self._of_whole_words if self._corrected else self._of_tokens
        nats, n_tokens, n_truncated = surprisals(checkpoint)
        bits = nats / math.log(2)
        words, text_ids, positions, *_ = zip(*self.prepared.occurrences, strict=True)
        items = {
            "word": list(words),
            "surprisal": bits,
            "text_id": np.array(text_ids, dtype=float),
            "position": np.array(positions, dtype=float),
            "n_tokens": n_tokens.astype(float),
            "chance_surprisal": np.full(len(bits), math.log2(checkpoint.vocabulary_size)),
        }
        return Result({"surprisal": bits.mean(), "n_truncated": n_truncated}, items)

    def _of_whole_words(self, checkpoint: LoadedCheckpoint) -> tuple[np.ndarray, np.ndarray, int]:
        """Each occurrence's surprisal in nats and its number of tokens, and how many lack some context."""
        texts, occurrences = self.prepared
        words = word_surprisals(checkpoint, list(texts.values()), self._window)
        before = dict(zip(texts, offsets_of(text.count(" ") + 1 for text in texts.values()), strict=False))
        first = np.array([before[o.text] + o.position for o in occurrences])
        stop = first + [texts[o.text].count(" ", o.start, o.stop) + 1 for o in occurrences]
        nats = np.concatenate([[0], words.corrected.cumsum()])
        n_tokens = np.concatenate([[0], words.n_tokens.cumsum()])
        n_truncated = int(words.is_truncated[stop - 1].sum())
        return nats[stop] - nats[first], n_tokens[stop] - n_tokens[first], n_truncated

    def _of_tokens(self, checkpoint: LoadedCheckpoint) -> tuple[np.ndarray, np.ndarray, int]:
        """The same, as a plain sum over tokens."""
        texts, occurrences = self.prepared
        (first, stop), shared = checkpoint.per_tokenizer(
            "spans", lambda: align(self.prepared, checkpoint.tokenizer)
        )
        if shared:
            checkpoint.warn(
                f"In {self._label}, {counted(shared, 'word')} begin or end within a token of "
                f"{checkpoint.model_name}. Each is given that whole token's surprisal."
            )
        scores = checkpoint.score_documents(texts.values(), special_tokens=False)
        running_total = np.concatenate([[0], np.cumsum(scores.logprobs)])
        n_windows = dict(zip(texts, np.bincount(scores.window_texts), strict=True))
        n_truncated = sum(n_windows[occurrence.text] > 1 for occurrence in occurrences)
        return running_total[first] - running_total[stop], stop - first, n_truncated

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
        given = filter(None, (str(word).strip() for word in words))
        return {unicodedata.normalize("NFC", folded(word)): word for word in given}

    def _column(self, path: Source, names: list[str]) -> list[str]:
        wanted = set(map(plain_name, names))
        table = read_table(path, lambda header: bool(wanted & header), self._encoding)
        return table.texts(next((name for name in names if table.has(name)), names[0]))


def _is_table(source: Source) -> bool:
    return not isinstance(source, Path) or suffix_of(source) in TABLE_SUFFIXES
