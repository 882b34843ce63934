"""Reading users' tables, from any of the usual formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from stepgrid._support import reason
from stepgrid.corpora import _sheets
from stepgrid.corpora._cells import is_empty
from stepgrid.corpora._decoding import (
    chunks_of,
    existing,
    json_lines,
    parse_json,
    read_bytes,
    read_text,
    suffix_of,
)
from stepgrid.corpora._limits import check_parquet, check_shape, check_text_table
from stepgrid.corpora._table import Table, plain_name
from stepgrid.errors import InputError, StepgridError, StepgridWarning

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")

Source: TypeAlias = Path | pd.DataFrame
IsHeader: TypeAlias = Callable[[set[str]], bool] | None


def is_frame(value: Any) -> bool:
    """Whether it is a DataFrame of pandas, Dask or polars, an Arrow table or a `datasets` Dataset."""
    return (
        isinstance(value, pd.DataFrame)
        or hasattr(value, "to_pandas")
        or (hasattr(value, "columns") and hasattr(value, "compute"))
    )


def table_source(given: Any) -> Source:
    if not is_frame(given):
        return existing(given)
    if isinstance(given, pd.DataFrame):
        return given
    return given.to_pandas() if hasattr(given, "to_pandas") else given.compute()


def read_table(
    source: Source,
    is_header: IsHeader,
    encoding: str | None = None,
    *,
    of_words: bool = False,
    of_documents: bool = False,
) -> Table:
    """`is_header` is given a row's plain names, to find the header below any title.

    With None, there is no header, and the columns are called by their numbers, from 0. In a table
    `of_words`, no cell has a line break, and a word may begin or end with a quotation mark. In one
    `of_documents`, a cell may be of any length.
    """
    if isinstance(source, pd.DataFrame):
        table = _frame(source, with_index=is_header is not None)
    else:
        try:
            table = _read_file(source, is_header, encoding, of_words, of_documents)
        except (StepgridError, StepgridWarning):  # A caller may have turned warnings into errors.
            raise
        except Exception as error:  # Each format's library has faults of its own.
            raise InputError(
                f"{source} is damaged, or is not a {suffix_of(source)} file. {reason(error)}"
            ) from error
    if is_header is None:
        table.header = list(map(str, range(max(map(len, table.rows)))))
    return table


def _read_file(
    path: Path, is_header: IsHeader, encoding: str | None, of_words: bool, of_documents: bool
) -> Table:
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xls":
        raise InputError(f"{path} is in Excel's old format. Save it as .xlsx or CSV.")

    accepts = None if is_header is None else lambda row: is_header(set(map(plain_name, row)))
    if suffix == ".xlsx":
        sheet = _sheets.workbook(path, accepts) if accepts else ([], _sheets.workbook_with_no_header(path))
        return _table(str(path), *sheet)
    check_text_table(path, accepts, encoding, of_documents=of_documents)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json(path, is_header, encoding)
    if accepts is None:
        return _table(str(path), [], _sheets.delimited_with_no_header(path, encoding))
    sheet, delimiter = _sheets.delimited(path, accepts, encoding, of_words=of_words)
    return replace(_table(str(path), *sheet), delimiter=delimiter)


def _frame(frame: pd.DataFrame, *, with_index: bool) -> Table:
    """A named index counts as a column, and the levels of a column's name are joined with dots."""
    check_shape("The DataFrame", *frame.shape)
    if with_index:
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels)
    header = [
        ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name for name in frame.columns
    ]
    return _table("The DataFrame", header, enumerate(frame.itertuples(index=False, name=None)))


def _table(name: str, header: Sequence[Any], numbered: Any) -> Table:
    table = Table(name, ["" if cell is None else str(cell).strip("\ufeff \t\xa0") for cell in header], [], [])
    for number, row in numbered:
        if not all(map(is_empty, row)):
            table.rows.append(row)
            table.numbers.append(number)
            check_shape(name, len(table.rows), len(row))
    if not table.rows:
        raise InputError(f"{name} has no rows of data.")
    return table


def _parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    source = pa.BufferReader(read_bytes(path)) if path.suffix.lower() != ".parquet" else str(path)
    next(chunks_of(path), None)  # It says if the file is too large, or only a pointer to one.
    check_parquet(path, source)
    with pq.ParquetFile(source) as file:
        table = file.read()
    rows = zip(*(_in_shortest_form(column).to_pylist() for column in table.columns), strict=True)
    return _table(str(path), table.column_names, enumerate(rows, start=1))


def _in_shortest_form(column: Any) -> Any:
    """As a Python float, a float32 such as 0.1 would gain digits that nobody wrote."""
    if column.type == pa.float32():
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_list(column.type) and column.type.value_type == pa.float32():
        return column.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    return column


def _json(path: Path, is_header: IsHeader, encoding: str | None) -> Table:
    """A list of objects, one object a line, or an object of columns. The suffix is only a hint."""
    whole = read_text(path, encoding)
    text = whole.strip()
    if text.startswith("{") and re.match(r"[^\n]*\}[ \t]*(\n\s*\ufeff?\{|$)", text):
        records = json_lines(whole, path)
        content = records[0][1] if len(records) == 1 and suffix_of(path) == ".json" else None
    else:
        content, records = parse_json(text or "[]", str(path)), []
    if content is not None:
        objects = [content] if _is_one_row(content, is_header) else _records_in(content)
        records = list(enumerate(objects, start=1))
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
        if not cells.keys() <= header.keys():
            for key in record:
                header.setdefault(plain_name(key), key)
        check_shape(path, len(rows), len(header))
        rows.append((number, [cells.get(name) for name in header]))
    return _table(str(path), list(header.values()), rows)


def _is_one_row(content: Any, is_header: IsHeader) -> bool:
    """An object with the wanted fields is a row itself, whatever lists of objects it also holds."""
    if not (isinstance(content, dict) and is_header and is_header(set(map(plain_name, content)))):
        return False
    return not all(isinstance(value, list | dict) for value in content.values())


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
