"""Counting a text table's rows without holding them, so that one that is too long is refused at once."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from stepgrid.corpora._compression import MOST_BYTES, format_of, open_bytes
from stepgrid.corpora._sheets import TITLE_ROWS, Row, layout_of


def has_more_rows(
    path: Path, most: int, is_header: Callable[[Row], bool] | None, encoding: str | None
) -> bool:
    """False also where that cannot be told cheaply. Whatever is wrong with the file is left to its reader."""
    with suppress(OSError, EOFError, csv.Error, UnicodeError):
        if most < _count_lines(path):
            with io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig", errors="replace") as lines:
                return next(islice(_rows(path, lines, is_header), most, None), None) is not None
    return False


def _count_lines(path: Path) -> int:
    """Or 0, if the file is too large to be read at all."""
    count = size = 0
    with open_bytes(path) as file:
        while chunk := file.read(2**22):
            count += chunk.count(b"\n") or chunk.count(b"\r")
            if (size := size + len(chunk)) > MOST_BYTES:
                return 0
    return count + 1


def _rows(path: Path, lines: Iterator[str], is_header: Callable[[Row], bool] | None) -> Iterator[object]:
    if format_of(path) not in (".csv", ".tsv"):
        return (line for line in lines if line.startswith("{") and line.rstrip().endswith("}"))
    if is_header is None:
        rows = csv.reader(lines, delimiter="\t" if format_of(path) == ".tsv" else ",")
        return (row for row in rows if "".join(row).strip(" \t;|\0"))
    first = list(islice(lines, TITLE_ROWS))
    layout = layout_of(path, first, is_header)
    below = chain(first[layout.start + 1 :], lines) if layout.is_found else ()
    rows = csv.reader(below, delimiter=layout.delimiter, skipinitialspace=layout.is_spaced)
    return (row for row in rows if row != layout.header and "".join(row).strip())
