"""Delimited text and Excel workbooks, where the header may lie below a title."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import listing
from stepgrid.corpora._cells import as_shown
from stepgrid.corpora._compression import MOST_BYTES, check_size, format_of, read_bytes
from stepgrid.corpora._decoding import read_text
from stepgrid.errors import InputError

Row = Sequence[Any]
Rows = list[tuple[int, Row]]  # each with its number
Sheet = tuple[Row, Rows]  # the header, and the rows below it

TITLE_ROWS = 100  # the header is looked for this far down


class Layout(NamedTuple):
    start: int  # The number of lines above the header.
    delimiter: str
    header: list[str]
    is_spaced: bool  # Whether a space follows each delimiter.
    is_found: bool  # If not, the widest early line stands in, so that the caller can say what it lacks.


def layout_of(path: Path, lines: Sequence[str], is_header: Callable[[Row], bool]) -> Layout:
    """The delimiter is the one that makes a header of some line."""
    delimiters = "\t,;|" if format_of(path) == ".tsv" else ",;\t|"
    candidates = [
        (start, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
        for start, line in enumerate(lines[:TITLE_ROWS])
        for delimiter in delimiters
    ]
    headers = [c for c in candidates if is_header(c[2])]
    start, delimiter, header = max(
        [c for c in headers if c[0] == headers[0][0]] if headers else candidates[:20], key=lambda c: len(c[2])
    )
    is_spaced = lines[start].count(f"{delimiter} ") == lines[start].count(delimiter) > 0
    return Layout(start, delimiter, header, is_spaced, bool(headers))


def delimited(
    path: Path, is_header: Callable[[Row], bool], encoding: str | None, *, of_words: bool = False
) -> Sheet:
    lines = read_text(path, encoding).split("\n")
    start, delimiter, header, spaced, is_found = layout_of(path, lines, is_header)
    if not is_found:
        return header, [(start + 2, ["?"])] if any(lines) else []
    body = "\n".join(lines[start + 1 :])
    parse = partial(_parse, path, body, start + 1, delimiter=delimiter, skipinitialspace=spaced)
    rows = _quoted_or_bare(path, parse, len(header), of_words) if delimiter == "\t" or of_words else parse()
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    for number, row in rows:
        if any(cell.strip() for cell in row[named:]):
            raise InputError(
                f"{path}, row {number}, has more cells than the header's {named}. "
                f"Put quotes around any text that holds {delimiter!r}, and name every column."
            )
    return header, [(number, row) for number, row in rows if row != header]


def delimited_with_no_header(path: Path, encoding: str | None) -> Rows:
    """The delimiter is the one that gives every row the same number of cells, and the most."""
    text, readings, failure = read_text(path, encoding), [], None
    single_column: Rows = []
    for delimiter in "\t" if format_of(path) == ".tsv" else "\t,;|":
        parse = partial(_parse, path, text, 0, delimiter=delimiter)
        try:
            width = text.lstrip("\n").partition("\n")[0].count("\t") + 1
            rows = [
                (n, row)
                for n, row in (_quoted_or_bare(path, parse, width) if delimiter == "\t" else parse())
                if any(row)
            ]
        except InputError as error:
            failure = error
            continue
        widths = {len(row) for _, row in rows}
        if delimiter == ("\t" if format_of(path) == ".tsv" else ",") and widths == {1}:
            single_column = rows
        # A comma with a space after it, in every row, is as likely to be part of a sentence.
        is_prose = delimiter == "," and all(cell.startswith(" ") for _, row in rows for cell in row[1:])
        if len(widths) == 1 and widths != {1} and not is_prose:
            readings.append(rows)
    if len(readings := readings or ([single_column] if single_column else [])) != 1:
        raise (not readings and failure) or InputError(
            f"Cannot tell how the rows of {path} are divided. If each line is one sentence, end the file's "
            "name in .txt. Otherwise give every row the same number of cells, with no space after the "
            "delimiter."
        )
    return readings[0]


def _quoted_or_bare(path: Path, parse: Callable[..., Rows], width: int, of_words: bool = False) -> Rows:
    """Spreadsheets quote cells in TSV. Most other programs do not, and then a quote is just text."""
    bare = parse(quoting=csv.QUOTE_NONE)
    if any(any(row) and len(row) != width for _, row in bare):
        return parse()
    try:
        quoted = parse()
    except InputError:
        return bare
    if of_words:
        return quoted if len(quoted) == len(bare) and _is_quoted_by_rule(bare, quoted) else bare
    for number, row in quoted:
        if any("\t" in cell and "\n" in cell for cell in row):
            raise InputError(
                f"{path}, row {number}, opens a quotation that closes in a later row, so it could "
                "be one cell or several. Save the table as CSV or JSON Lines."
            )
    return quoted


def _is_quoted_by_rule(bare: Rows, quoted: Rows) -> bool:
    """A program quotes either the cells that hold a quote, or whole columns. Any others are text."""
    cells = [
        list(zip(one, other, strict=False))
        for (_, one), (_, other) in zip(bare, quoted, strict=True)
        if any(one)
    ]
    for column in zip(*cells, strict=False):
        has_needless = any(raw != text and '"' not in text for raw, text in column)
        if has_needless and not all(raw != text or raw in ("", "NA") for raw, text in column):
            return False
    return True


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
    found: dict[str, Sheet] = {}
    widest: Row = []
    with _sheets_of(path) as sheets:
        for title, rows in sheets.items():
            for _, row in islice(rows, TITLE_ROWS):
                if is_header(row):
                    found[title] = row, [(number, below) for number, below in rows if below != row]
                    break
                widest = max(widest, row, key=len)
    if len(found) > 1:
        raise InputError(
            f"{path} has such columns on several sheets: {listing(found)}. Save each as a file of its own."
        )
    return found.popitem()[1] if found else (widest, [(2, ["?"])] if widest else [])


def workbook_with_no_header(path: Path) -> Rows:
    with _sheets_of(path) as sheets:
        filled = {
            title: own for title, rows in sheets.items() if (own := [(n, row) for n, row in rows if any(row)])
        }
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets: {listing(filled)}. Save each as a file of its own.")
    return next(iter(filled.values()), [])


@contextmanager
def _sheets_of(path: Path) -> Iterator[dict[str, Iterator[tuple[int, Row]]]]:
    """openpyxl gives either the values or the formulas, so the book is opened twice."""
    import openpyxl

    content = read_bytes(path)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    load = partial(openpyxl.load_workbook, read_only=True)
    with (
        closing(load(io.BytesIO(content), data_only=True)) as values,
        closing(load(io.BytesIO(content))) as formulas,
    ):
        yield {sheet.title: _numbered(sheet, formulas[sheet.title]) for sheet in values.worksheets}


def _numbered(values: Any, formulas: Any) -> Iterator[tuple[int, Row]]:
    for sheet in values, formulas:
        sheet.reset_dimensions()  # Some programs record them wrongly.
    for number, rows in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), start=1):
        cells = [as_shown(value, formula.data_type == "f") for value, formula in zip(*rows, strict=True)]
        while cells and cells[-1] is None:  # A cell that is only formatted is stored too.
            cells.pop()
        yield number, cells
