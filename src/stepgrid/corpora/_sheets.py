"""Delimited text and Excel workbooks, where the header may lie below a title."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from stepgrid._support import listing
from stepgrid.corpora._decoding import MOST_BYTES, check_size, read_text
from stepgrid.errors import InputError

Row = Sequence[Any]
Rows = list[tuple[int, Row]]  # each with its number
Sheet = tuple[Row, Rows]  # the header, and the rows below it

_TITLE_ROWS = 100  # the header is looked for this far down


def delimited(path: Path, is_header: Callable[[Row], bool], encoding: str | None) -> Sheet:
    """The delimiter is the one that makes a header of some line."""
    lines = read_text(path, encoding).split("\n")
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    candidates = [
        (start, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
        for start, line in enumerate(lines[:_TITLE_ROWS])
        for delimiter in delimiters
    ]
    headers = [c for c in candidates if is_header(c[2])]
    # With none, the widest early line stands in, so that the caller can say which columns it lacks.
    start, delimiter, header = max(
        [c for c in headers if c[0] == headers[0][0]] if headers else candidates[:20], key=lambda c: len(c[2])
    )
    if not headers:
        return header, [(start + 2, ["?"])] if any(lines) else []
    spaced = lines[start].count(f"{delimiter} ") == lines[start].count(delimiter) > 0
    body = "\n".join(lines[start + 1 :])
    parse = partial(_parse, path, body, start + 1, delimiter=delimiter, skipinitialspace=spaced)
    rows = _tab_separated(path, parse, len(header)) if delimiter == "\t" else parse()
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    for number, row in rows:
        if any(cell.strip() for cell in row[named:]):
            raise InputError(
                f"{path}, row {number}, has more cells than the header's {named}. "
                f"Put quotes around any text that holds {delimiter!r}, and name every column."
            )
    return header, [(number, row) for number, row in rows if row != header]


def _tab_separated(path: Path, parse: Callable[..., Rows], width: int) -> Rows:
    """Spreadsheets quote cells in TSV. Most other programs do not, and then a quote is just text."""
    bare = parse(quoting=csv.QUOTE_NONE)
    if any(any(row) and len(row) != width for _, row in bare):
        return parse()
    try:
        quoted = parse()
    except InputError:
        return bare
    for number, row in quoted:
        if any("\t" in cell and "\n" in cell for cell in row):
            raise InputError(
                f"{path}, row {number}, opens a quotation that closes in a later row, so it could "
                "be one cell or several. Save the table as CSV or JSON Lines."
            )
    return quoted


def _parse(path: Path, body: str, above: int, **dialect: Any) -> Rows:
    reader = csv.reader(io.StringIO(body), strict=True, **dialect)
    rows: Rows = []
    number, limit = above + 1, csv.field_size_limit(MOST_BYTES)
    try:
        for row in reader:
            rows.append((number, row))
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}, has a stray quotation mark ({error}). "
            'Put quotes around the whole cell, and double those inside it: "He said ""no""."'
        ) from None
    finally:
        csv.field_size_limit(limit)
    return rows


def workbook(path: Path, is_header: Callable[[Row], bool]) -> Sheet:
    """The one sheet that has such a header."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        found: dict[str, Sheet] = {}
        widest: Row = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            rows = _numbered(sheet)
            for _, row in islice(rows, _TITLE_ROWS):
                if is_header(row):
                    found[sheet.title] = row, list(rows)
                    break
                widest = max(widest, row, key=len)
    finally:
        book.close()
    if len(found) > 1:
        raise InputError(
            f"{path} has such columns on several sheets: {listing(found)}. Save each as a file of its own."
        )
    return found.popitem()[1] if found else (widest, [(2, ["?"])] if widest else [])


def _numbered(sheet: Any) -> Iterator[tuple[int, Row]]:
    for number, row in enumerate(sheet.iter_rows(), start=1):
        yield number, [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> Any:
    """Excel keeps 007 and 1.50 as numbers with a format."""
    value = cell.value
    if cell.data_type == "e":  # such as #REF!
        return None
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (form := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format)):
        return f"{value:0{len(form[0])}.{len(form[2] or '')}f}"
    return value.replace("_x000D_", "").replace("\r\n", "\n") if isinstance(value, str) else value
