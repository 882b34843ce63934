"""Where a tokenizer cuts: at morphemes, and at the ends of words."""

import os
import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from stepgrid._support import require_extra
from stepgrid.corpora import checked_encoding, existing, lines_of, read_documents, read_text, stem_of
from stepgrid.errors import InputError
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.tokenizers._base import Pieces, TokenizerMeasure, ratio


class Morphemes(TokenizerMeasure):
    """How far a tokenizer cuts words into their morphemes.

    Over the words: `count_match`, the share with as many tokens as morphemes; `edit_distance`, between
    the two segmentations joined by `|`; and `morpheme_precision` and `morpheme_recall`. Over the
    vocabulary: `token_length_mean`, `token_length_median`, `word_share` and `word_or_morpheme_share`.
    Case is ignored, and a space divides morphemes too.

    Args:
        path: As in SIGMORPHON 2022: a word, a tab, and its morphemes joined by ` @@`, with no header.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1

    def __init__(self, path: str | os.PathLike[str], *, encoding: str | None = None) -> None:
        require_extra("Morphemes", "rapidfuzz")
        self._path, self._encoding = existing(path), checked_encoding(encoding)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> list[tuple[str, list[str]]]:
        return self.limited(read_morphemes(self._path, self._encoding))

    def describe(self) -> Description:
        better = {
            "count_match": True,
            "edit_distance": False,
            "morpheme_precision": True,
            "morpheme_recall": True,
        }
        return self._description(stem_of(self._path), higher_is_better=better)

    def _measure(self, pieces: Pieces) -> Result:
        from rapidfuzz.distance import LCSseq, Levenshtein

        words, morphemes = map(list, zip(*self.prepared, strict=True))
        cuts = [[piece.text.lower() for piece in cut] for cut in pieces.cut(words)]
        pairs = list(zip(cuts, morphemes, strict=True))
        items: dict[str, Any] = {
            "doc_id": np.arange(len(words)),
            "word": words,
            "segmentation": ["|".join(cut) for cut in cuts],
            "count_match": np.array([len(cut) == len(right) for cut, right in pairs], float),
            "edit_distance": np.array([Levenshtein.distance(*map("|".join, pair)) for pair in pairs], float),
        }
        common = sum(LCSseq.similarity(*pair) for pair in pairs)
        tokens, lengths = [t.lower() for t in pieces.vocabulary], list(map(len, pieces.vocabulary))
        whole = {word.lower() for word in words}
        meaningful = whole | {part for parts in morphemes for part in parts}
        metrics = {
            "count_match": items["count_match"].mean(),
            "edit_distance": items["edit_distance"].mean(),
            "morpheme_precision": ratio(common, sum(map(len, cuts))),
            "morpheme_recall": ratio(common, sum(map(len, morphemes))),
            "token_length_mean": np.mean(lengths),
            "token_length_median": np.median(lengths),
            "word_share": np.mean([token in whole for token in tokens]),
            "word_or_morpheme_share": np.mean([token in meaningful for token in tokens]),
            "n_items": len(words),
        }
        return Result(metrics, items)


class WordBoundaries(TokenizerMeasure):
    """`boundary_precision` and `boundary_recall` of the cuts within each line, against its spaces.

    Args:
        path, field: Text with its spaces, as for `TextLoss`. `limit` counts lines.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1

    def __init__(
        self, path: str | os.PathLike[str], *, field: str = "text", encoding: str | None = None
    ) -> None:
        self._path, self._field, self._encoding = existing(path), field, checked_encoding(encoding)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> list[str]:
        lines = self.limited(lines_of(read_documents(self._path, self._field, self._encoding)))
        if all(len(line.split()) == 1 for line in lines):
            raise InputError(f"No line of {self._path} has two words. Give text with its spaces.")
        return lines

    def describe(self) -> Description:
        better = {"boundary_precision": True, "boundary_recall": True}
        return self._description(stem_of(self._path), higher_is_better=better)

    def _measure(self, pieces: Pieces) -> Result:
        lines, rows = self.prepared, []
        for line, cut in zip(lines, pieces.cut(lines), strict=True):
            of_tokens, of_words = _inner_ends(piece.text for piece in cut), _inner_ends(line.split())
            rows.append((len(of_tokens & of_words), len(of_tokens), len(of_words)))
        shared, tokens, words = np.array(rows, float).T
        metrics = {
            "boundary_precision": ratio(shared.sum(), tokens.sum()),
            "boundary_recall": ratio(shared.sum(), words.sum()),
            "n_items": len(lines),
        }
        items = {"token_boundaries": tokens, "word_boundaries": words, "shared_boundaries": shared}
        return Result(metrics, {"doc_id": np.arange(len(lines)), **items})


def read_morphemes(path: Path, encoding: str | None = None) -> list[tuple[str, list[str]]]:
    gold: list[tuple[str, list[str]]] = []
    for number, line in enumerate(read_text(path, encoding).split("\n"), start=1):
        cells = [_unquoted(cell.strip().lstrip("\ufeff")) for cell in line.split("\t")]
        if not any(cells):
            continue
        if len(cells) < 2 or not all(cells[:2]):
            raise InputError(
                f"{path}, line {number}, is not a word, a tab and its morphemes, as in 'cats<TAB>cat @@s'."
            )
        is_header = not gold and cells[0].lower() == "word" and cells[1].lower() != "word"
        if not is_header:
            gold.append((cells[0], [part.removeprefix("@@") for part in cells[1].lower().split()]))
    if not gold:
        raise InputError(f"{path} holds no words.")
    return gold


def _unquoted(cell: str) -> str:
    """Spreadsheets put quotes around some cells."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _inner_ends(parts: Iterable[str]) -> set[int]:
    """Where each part but the last ends, as an offset in the text without its spaces."""
    ends = [0, *accumulate(map(len, parts))]
    return set(ends) - {0, ends[-1]}
