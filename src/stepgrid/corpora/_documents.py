"""A corpus as a list of documents, and the words in them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import regex

from stepgrid._support import counted, listing, warn
from stepgrid.corpora._cells import whole_characters
from stepgrid.corpora._decoding import (
    check_size,
    chunks_of,
    json_lines,
    parse_json,
    read_bytes,
    read_text,
    suffix_of,
)
from stepgrid.corpora._table import field_of, plain_name
from stepgrid.corpora._table_formats import TABLE_SUFFIXES, read_table
from stepgrid.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson")
_PROSE = (".txt", ".text", ".md")
_TABLES = tuple(suffix for suffix in TABLE_SUFFIXES if suffix not in _JSON_LINES)
_READABLE = (*_PROSE, *_JSON_LINES, *_TABLES)
_NOT_TEXT = (".bin", ".idx", ".npy", ".arrow", ".zip", ".tar")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation|notice|changelog|requirements|checksums?|md5sums?|sha\d+sums?)([._-].*)?"
    r"|(dataset_(infos?|dict)|state|metadata)\.json",
    re.IGNORECASE,
)
# These scripts put no space between words. As in Unicode's default rules, each character is then a word.
_UNSPACED = r"[\p{Ideographic}\p{Hiragana}\p{Line_Break=Complex_Context}]"
_KATAKANA = r"\p{Word_Break=Katakana}"
_MARK = r"[\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}]"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}--{_KATAKANA}]"
_RUN = rf"{_LETTER}(?:{_LETTER}|{_MARK})*"
# Unlike those rules, a hyphen joins two parts into one word, and a full stop never does.
_WORD = regex.compile(
    rf"{_RUN}(?:['\u2019\u00b7\u05f4\u2010\u2011-]{_RUN})*|(?:{_KATAKANA}{_MARK}*)+|(?={_UNSPACED})\X",
    regex.VERSION1,
)


def read_documents(path: Path, field: str = "text", encoding: str | None = None) -> list[str]:
    """A text file is one document, and so is each row of JSON Lines or a table. Blank ones are left out."""
    files = _data_files(path) if path.is_dir() else [path]
    prose = (file for file in files if suffix_of(file) in _PROSE and len(files) > 1)
    for size_so_far in accumulate(len(chunk) for file in prose for chunk in chunks_of(file)):
        check_size(path, size_so_far)  # Before any is held.
    documents, size = [], 0
    for file in files:
        texts = [text for text in _documents_in(file, field, encoding) if text.strip()]
        size += sum(len(text.encode()) for text in texts)
        check_size(path, size)
        documents += texts
    if not documents:
        kinds = f" in files ending in {listing(_READABLE, 10)}" if path.is_dir() else ""
        raise InputError(f"{path} holds no text{kinds}.")
    return documents


def _data_files(folder: Path) -> list[Path]:
    """Every visible file that is not read is named in a warning."""
    inside = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    visible = sorted(
        p for p in inside if not any(n.startswith((".", "__MACOSX")) for n in p.relative_to(folder).parts)
    )
    notes = {path for path in visible if _ABOUT_THE_DATA.fullmatch(path.name)}
    data = {path for path in visible if path not in notes and _is_readable(path)}
    markdown = {path for path in visible if suffix_of(path) == ".md"}
    if data and data <= markdown and len(notes) + len(data) == len(visible):
        data = markdown  # Among other Markdown, a README is text too.
    if left_out := [path.relative_to(folder) for path in visible if path not in data]:
        warn(
            f"In {folder}, {counted(len(left_out), 'file')} did not look like text data, and so "
            f"will not be scored: {listing(left_out)}. To include one, name it as in part1.txt."
        )
    return sorted(data)


def _is_readable(file: Path) -> bool:
    if not file.is_file():  # It is a link to a folder, or to nothing.
        return False
    if suffix_of(file) in (*_READABLE, *_NOT_TEXT):
        return suffix_of(file) in _READABLE
    with suppress(InputError):
        return _starts_with_an_object(read_bytes(file)[: 10**7].decode("utf-8-sig", "replace"))
    return False


def _documents_in(file: Path, field: str, encoding: str | None) -> list[str]:
    suffix = suffix_of(file)
    if suffix in _NOT_TEXT:
        raise InputError(
            f"{file} is not a corpus of text. Give a text file, JSON Lines, a table, or a folder of those."
        )
    if suffix in _TABLES:
        table = read_table(file, lambda names: plain_name(field) in names, encoding, of_documents=True)
        if not table.has(field):
            raise InputError(
                f"{file} has no column {field!r}. Name one of {listing(table.header, 12)} with field=, or "
                "leave the file out of the corpus."
            )
        cells = enumerate(table.cells(field))
        return [
            whole_characters(c, table.where(n))
            if isinstance(c, str)
            else table.text(c, n, field, may_be_empty=True)
            for n, c in cells
        ]
    content = read_text(file, encoding)
    if suffix not in _JSON_LINES and not _starts_with_an_object(content):
        return [content]
    return [_text_of(row, field, f"{file}, line {line},") for line, row in json_lines(content, file)]


def _starts_with_an_object(text: str) -> bool:
    """JSON Lines are found under all manner of suffixes."""
    with suppress(InputError):
        first_line = re.match(r"\s*(\{.*)", text)
        return first_line is not None and isinstance(parse_json(first_line[1], ""), dict)
    return False


def _text_of(row: Any, field: str, where: str) -> str:
    text = row
    if isinstance(row, dict) and field in row:
        text = "" if row[field] is None else row[field]
    elif not isinstance(row, str):
        for name in field.split("."):
            text = field_of(text, name)
    if not isinstance(text, str):
        keys = listing(key for key in row if key != field) if isinstance(row, dict) else ""
        advice = "Each line must be a string, or an object with one."
        if keys:
            advice = f"Name one of {keys} with field=."
        raise InputError(f"{where} has no text under {field!r}. {advice}")
    return whole_characters(text, where)


def lines_of(documents: Sequence[str]) -> list[str]:
    """The documents' lines that are not blank, with no space around them."""
    return [line for document in documents for line in map(str.strip, document.split("\n")) if line]


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and stops. Vowel signs and other marks belong to the letter before them."""
    return [match.span() for match in _WORD.finditer(text)]
