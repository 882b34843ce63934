"""Sentences of annotated words, in the CoNLL-U format of Universal Dependencies."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from stepgrid.corpora._decoding import read_text
from stepgrid.errors import InputError

CONLLU_SUFFIXES = (".conllu", ".conll", ".conllx")
_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")


@dataclass(frozen=True)
class Sentence:
    line: int  # Where it begins in its file.
    words: list[str]
    annotations: list[dict[str, str]]  # Each word's columns and features, by their names in lower case.


def read_conllu(path: Path, encoding: str | None = None) -> list[Sentence]:
    """Only rows with whole-number ids are words. A contraction's own row and empty nodes are left out."""
    lines = enumerate(read_text(path, encoding).split("\n"), start=1)
    sentences = []
    for is_filled, block in groupby(lines, key=lambda numbered: bool(numbered[1].strip("\ufeff \t"))):
        rows = [(number, line.lstrip("\ufeff")) for number, line in block if is_filled]
        if rows := [(number, line) for number, line in rows if not line.startswith("#")]:
            sentences.append(_sentence(path, rows))
    if not any(sentence.words for sentence in sentences):
        raise InputError(f"{path} has no words. In CoNLL-U, each is a line of ten columns with tabs between.")
    return [sentence for sentence in sentences if sentence.words]


def _sentence(path: Path, rows: list[tuple[int, str]]) -> Sentence:
    sentence = Sentence(rows[0][0], [], [])
    for number, line in rows:
        cells = [cell.strip(" ") for cell in line.rstrip().split("\t")]
        if len(cells) != len(_COLUMNS) or not all(cells):
            raise InputError(
                f"{path}, line {number}, has {sum(map(bool, cells))} columns, where CoNLL-U has "
                f"{len(_COLUMNS)}. Put tabs between them, and _ in any that is empty."
            )
        columns = dict(zip(_COLUMNS, cells, strict=True))
        if not columns["id"].replace("-", "").replace(".", "").isdecimal():
            raise InputError(
                f"{path}, line {number}, begins with {columns['id']!r:.30}, which is no word's id."
            )
        if not columns["id"].isdecimal():
            continue
        if int(columns["id"]) != len(sentence.words) + 1:
            raise InputError(
                f"{path}, line {number}, has word {columns['id']} where word {len(sentence.words) + 1} is "
                "due. Number each sentence's words from 1, and put a blank line between sentences."
            )
        features = (feature.partition("=") for feature in columns["feats"].split("|"))
        sentence.words.append(columns["form"])
        sentence.annotations.append(
            {name.lower(): value for name, _, value in features if value}
            | {name: value for name, value in columns.items() if value != "_"}
        )
    return sentence
