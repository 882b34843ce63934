"""Users' tables, from any of the usual formats, with their text left as text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import listing, reason
from stepgrid.corpora import _sheets
from stepgrid.corpora._decoding import check_size, json_lines, parse_json, read_text
from stepgrid.corpora._documents import whole_characters
from stepgrid.errors import InputError, StepgridError, StepgridWarning

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
MOST_ROWS = 5_000_000
MOST_COLUMNS = 10_000
MOST_CHARACTERS = 1_000_000  # in a cell


def plain_name(name: object) -> str:
    """A header, without regard to case, stray spaces, or a space in place of an underscore."""
    return re.sub(r"[\s_-]+", "_", str(name).replace("\ufeff", "").strip().lower())


@dataclass
class Table:
    name: str
    header: list[str]
    rows: list[Sequence[Any]]  # none is blank
    numbers: list[int]  # each row's number as the user sees it

    def has(self, *columns: str) -> bool:
        return {*map(plain_name, columns)} <= {*map(plain_name, self.header)}

    def where(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]},"

    def cells(self, column: str) -> list[Any]:
        matches = [i for i, name in enumerate(self.header) if plain_name(name) == plain_name(column)]
        if len(matches) != 1:
            fault, remedy = ("several columns", "Rename") if matches else ("no column", "Name")
            raise InputError(
                f"{self.name} has {fault} called {column!r}. {remedy} one of: {listing(self.header, 12)}."
            )
        return [row[matches[0]] if matches[0] < len(row) else None for row in self.rows]

    def texts(self, column: str, *, may_be_empty: bool = False) -> list[str]:
        return [
            self.text(cell, row, column, may_be_empty=may_be_empty)
            for row, cell in enumerate(self.cells(column))
        ]

    def text(self, cell: Any, row: int, column: str, *, may_be_empty: bool = False) -> str:
        if is_empty(cell):
            if may_be_empty:
                return ""
            raise InputError(
                f"{self.where(row)} has nothing under {column!r}. Fill it in, or delete the row."
            )
        if isinstance(cell, Real | np.bool_):
            return str(cell).removesuffix(".0")
        if not isinstance(cell, str):
            raise InputError(
                f"{self.where(row)} has a {type(cell).__name__} under {column!r}, not text. Store it as text."
            )
        if len(cell) > MOST_CHARACTERS:
            raise InputError(
                f"{self.where(row)} has more than {MOST_CHARACTERS:,} characters under {column!r}."
            )
        return whole_characters(cell, self.where(row))

    def to_frame(self) -> pd.DataFrame:
        width = len(self.header)
        frame = pd.DataFrame(
            [[*row[:width], *[None] * (width - len(row))] for row in self.rows], columns=self.header
        )
        return frame.loc[:, [bool(name) for name in self.header]]


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (not isinstance(cell, list | tuple | dict | np.ndarray) and bool(pd.isna(cell)))


def read_table(
    source: Path | pd.DataFrame, is_header: Callable[[set[str]], bool], encoding: str | None = None
) -> Table:
    """`is_header` is given a row's plain names, to find the header below any title."""
    if isinstance(source, pd.DataFrame):
        _check_shape("The DataFrame", *source.shape)
        return _table(
            "The DataFrame", list(source.columns), enumerate(source.itertuples(index=False, name=None))
        )

    def accepts(row: Sequence[Any]) -> bool:
        return is_header({plain_name(cell) for cell in row})

    suffix = source.suffix.lower()
    try:
        check_size(source, source.stat().st_size)
        if suffix == ".parquet":
            return _parquet(source)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _json(source, encoding)
        if suffix == ".xls":
            raise InputError(f"{source} is in Excel's old format. Save it as .xlsx or CSV.")
        if suffix == ".xlsx":
            return _table(str(source), *_sheets.workbook(source, accepts))
        return _table(str(source), *_sheets.delimited(source, accepts, encoding))
    except (StepgridError, StepgridWarning):  # A caller may have turned warnings into errors.
        raise
    except Exception as error:  # each format's library has faults of its own
        raise InputError(f"{source} is damaged, or is not a {suffix} file. {reason(error)}") from error


def _table(name: str, header: Sequence[Any], numbered: Any) -> Table:
    table = Table(name, ["" if cell is None else str(cell).strip("\ufeff \t\xa0") for cell in header], [], [])
    for number, row in numbered:
        if not all(map(is_empty, row)):
            table.rows.append(row)
            table.numbers.append(number)
            _check_shape(name, len(table.rows), len(row))
    if not table.rows:
        raise InputError(f"{name} has no rows of data.")
    return table


def _check_shape(name: object, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise InputError(
            f"{name} is past the limit of {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns. Use a part of it."
        )


def _parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        facts = file.metadata
        _check_shape(path, facts.num_rows, facts.num_columns)
        check_size(path, sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups)))
        table = file.read()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return _table(str(path), table.column_names, enumerate(rows, start=1))


def _json(path: Path, encoding: str | None) -> Table:
    """A list of objects, one object a line, or an object of columns. The suffix is only a hint."""
    whole = read_text(path, encoding)
    text = whole.strip()
    if text.startswith("{") and re.match(r"[^\n]*\}[ \t]*(\n\s*\ufeff?\{|$)", text):
        records = json_lines(whole, path)
        content = records[0][1] if len(records) == 1 and path.suffix.lower() == ".json" else None
    else:
        content, records = parse_json(text or "[]", str(path)), []
    if content is not None:
        records = list(enumerate(_records_in(content), start=1))
    header: dict[str, str] = {}
    rows: list[tuple[int, list[Any]]] = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number}, is not an object with a key for each column.")
        cells = {plain_name(key): cell for key, cell in record.items()}
        if len(cells) < len(record):
            raise InputError(
                f"{path}, row {number}, has keys that differ only in case or spacing. Rename one."
            )
        for key in record if not cells.keys() <= header.keys() else ():
            header.setdefault(plain_name(key), key)
        _check_shape(path, len(rows), len(header))
        rows.append((number, [cells.get(name) for name in header]))
    return _table(str(path), list(header.values()), rows)


def _records_in(content: Any) -> list[Any]:
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    lists = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1:  # {"version": 1, "data": [...]}
        return lists[0]
    if content and all(isinstance(column, list | dict) for column in content.values()):
        columns = {n: c if isinstance(c, dict) else dict(enumerate(c)) for n, c in content.items()}
        index = dict.fromkeys(i for column in columns.values() for i in column)
        return [{name: column.get(i) for name, column in columns.items()} for i in index]
    return [content]
