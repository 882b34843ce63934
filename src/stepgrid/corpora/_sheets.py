"""Delimited text and Excel workbooks, where the header may lie below a title."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import listing, require_extra
from stepgrid.corpora._cells import as_shown
from stepgrid.corpora._decoding import MOST_BYTES, check_size, read_bytes, read_text, suffix_of
from stepgrid.errors import InputError

Row = Sequence[Any]
Rows = list[tuple[int, Row]]  # each with its number
Sheet = tuple[Row, Rows]  # the header, and the rows below it

TITLE_ROWS = 100  # the header is looked for this far down
_UNREAD = ["?"]  # Stands for the rows under a wrong header, so that the error is about that header.


class Layout(NamedTuple):
    start: int  # The number of lines above the header.
    stop: int  # That, with the header's own. A name may have a line break.
    delimiter: str
    header: list[str]
    is_spaced: bool  # Whether a space follows each delimiter.
    is_found: bool  # If not, the widest early line stands in, so that the caller can say what it lacks.


def layout_of(path: Path, lines: Sequence[str], is_header: Callable[[Row], bool]) -> Layout:
    """The delimiter is the one that makes a header of some line."""
    delimiters = "\t,;|" if suffix_of(path) == ".tsv" else ",;\t|"
    early = [f"{line[:100_000]}\n" for line in lines[: 2 * TITLE_ROWS]]
    candidates = [
        _as_header(early, start, delimiter)
        for start in range(min(len(early), TITLE_ROWS))
        for delimiter in delimiters
    ]
    headers = [layout._replace(is_found=True) for layout in candidates if is_header(layout.header)]
    highest = [layout for layout in headers if layout.start == headers[0].start] or candidates[:20]
    return max(highest, key=lambda layout: len(layout.header))


def _as_header(lines: Sequence[str], start: int, delimiter: str) -> Layout:
    """A quotation that is not closed as it should be ends with its line."""
    line, read = lines[start], partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    header, count = next(read([line.rstrip("\n")]), []), 1
    if line.count('"') % 2:
        with suppress(csv.Error):
            reader = read(lines[start:], strict=True)
            header, count = next(reader), reader.line_num
    is_spaced = line.count(f"{delimiter} ") == line.count(delimiter) > 0
    return Layout(start, start + count, delimiter, header, is_spaced, is_found=False)


def delimited(
    path: Path, is_header: Callable[[Row], bool], encoding: str | None, *, of_words: bool = False
) -> tuple[Sheet, str]:
    """Also gives its delimiter."""
    lines = read_text(path, encoding).split("\n")
    _, stop, delimiter, header, spaced, is_found = layout_of(path, lines, is_header)
    if not is_found:
        return (header, [(stop + 1, _UNREAD)] if any(lines) else []), delimiter
    parse = partial(_parse, path, "\n".join(lines[stop:]), stop, delimiter=delimiter, skipinitialspace=spaced)
    rows = _quoted_or_bare(path, parse, len(header), of_words) if delimiter == "\t" or of_words else parse()
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    for number, row in rows:
        if any(cell.strip() for cell in row[named:]):
            raise InputError(
                f"{path}, row {number}, has more cells than the header's {named}. "
                f"Put quotes around any text that holds {delimiter!r}, and name every column."
            )
    return (header, _without_repeats_of(header, rows)), delimiter


def _without_repeats_of(header: Row, rows: Iterable[tuple[int, Row]]) -> Rows:
    """Files that were joined have it again. But the only column, `word`, may well hold the word "word"."""
    has_several_names = sum(map(bool, header)) > 1
    return [(number, row) for number, row in rows if not (has_several_names and row == header)]


def delimited_with_no_header(path: Path, encoding: str | None) -> Rows:
    """The delimiter is the one that gives every row the same number of cells, and the most."""
    text, is_tsv = read_text(path, encoding), suffix_of(path) == ".tsv"
    first_line = text.lstrip("\n").partition("\n")[0]
    readings, single_column, failure = [], [], None
    for delimiter in "\t" if is_tsv else "\t,;|":
        parse = partial(_parse, path, text, 0, delimiter=delimiter)
        try:
            rows = _quoted_or_bare(path, parse, first_line.count("\t") + 1) if delimiter == "\t" else parse()
        except InputError as error:
            failure = error
            continue
        rows = [(number, row) for number, row in rows if any(row)]
        widths = {len(row) for _, row in rows}
        # A comma with a space after it, in every row, is as likely to be part of a sentence.
        is_prose = delimiter == "," and all(cell.startswith(" ") for _, row in rows for cell in row[1:])
        if widths == {1} and (is_tsv or delimiter == ","):
            single_column = [rows]
        elif len(widths) == 1 and widths != {1} and not is_prose:
            readings.append(rows)
    readings = readings or single_column
    if len(readings) == 1:
        return readings[0]
    if failure and not readings:
        raise failure
    raise InputError(
        f"Cannot tell how the rows of {path} are divided. If each line is one sentence, end the file's name "
        "in .txt. Otherwise give every row the same number of cells, with no space after the delimiter."
    )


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
    # A program that quotes any cell quotes each that holds a quotation mark.
    if len(quoted) == len(bare) and any('"' in cell and cell[0] != '"' for _, row in bare for cell in row):
        return bare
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
    number = above + 1
    try:
        with field_limit(MOST_BYTES):
            for row in reader:
                rows.append((number, row))
                number = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}, has a stray quotation mark ({error}). "
            'Put quotes around the whole cell, and double those inside it: "He said ""no""."'
        ) from None
    return rows


@contextmanager
def field_limit(characters: int) -> Iterator[None]:
    earlier = csv.field_size_limit(characters)
    try:
        yield
    finally:
        csv.field_size_limit(earlier)


def workbook(path: Path, is_header: Callable[[Row], bool]) -> Sheet:
    """The one sheet that has such a header."""
    found: dict[str, Sheet] = {}
    widest: Row = []
    with _sheets_of(path) as sheets:
        for title, rows in sheets.items():
            for _, row in islice(rows, TITLE_ROWS):
                if is_header(row):
                    found[title] = row, _without_repeats_of(row, rows)
                    break
                widest = max(widest, row, key=len)
    if len(found) > 1:
        raise InputError(
            f"{path} has such columns on several sheets: {listing(found)}. Save each as a file of its own."
        )
    return found.popitem()[1] if found else (widest, [(2, _UNREAD)] if widest else [])


def workbook_with_no_header(path: Path) -> Rows:
    with _sheets_of(path) as sheets:
        filled = {title: [(n, row) for n, row in rows if any(row)] for title, rows in sheets.items()}
    filled = {title: rows for title, rows in filled.items() if rows}
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets: {listing(filled)}. Save each as a file of its own.")
    return next(iter(filled.values()), [])


@contextmanager
def _sheets_of(path: Path) -> Iterator[dict[str, Iterator[tuple[int, Row]]]]:
    """openpyxl gives either the values or the formulas, so the book is opened twice."""
    require_extra(f"Reading {path}", "openpyxl", extra="excel")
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
