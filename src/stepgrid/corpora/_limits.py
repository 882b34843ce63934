"""Refusing a table that is past a limit, before any of it is held in memory."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepgrid.corpora._decoding import MOST_BYTES, check_size, chunks_of, open_bytes, suffix_of
from stepgrid.corpora._sheets import TITLE_ROWS, Row, field_limit, layout_of
from stepgrid.corpora._table import MOST_CHARACTERS
from stepgrid.errors import InputError

MOST_ROWS = 5_000_000
MOST_COLUMNS = 10_000

_MOST_WITH_BLANKS = 2 * MOST_ROWS
_SMALL = 2**22  # Bytes. A file of fewer can do no harm, so its reader checks it.
_LONG = 2**23  # Bytes. A cell of more has too many characters, in any encoding.
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


def check_shape(name: object, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise InputError(
            f"{name} is past the limit of {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns. Use a part of it."
        )


def check_text_table(
    path: Path, is_header: Callable[[Row], bool] | None, encoding: str | None, *, of_documents: bool
) -> None:
    """A cell `of_documents` may be of any length. Whatever else is wrong is left to the file's reader."""
    size = lines = 0
    for chunk in chunks_of(path):
        size, lines = size + len(chunk), lines + (chunk.count(b"\n") or chunk.count(b"\r"))
    if size < _SMALL:
        return
    if suffix_of(path) in (".json", ".jsonl", ".ndjson"):
        _check_json(path, of_documents=of_documents)
    elif lines > MOST_ROWS or not of_documents:
        longest = MOST_BYTES if of_documents else _LONG
        # Between tabs, a quotation mark may be plain text, and then opens no cell.
        for quoting in csv.QUOTE_MINIMAL, csv.QUOTE_NONE:
            with suppress(csv.Error), field_limit(MOST_BYTES if of_documents else MOST_CHARACTERS):
                _check_delimited(path, is_header, encoding, longest, quoting)
                return
        raise _long_cell(path)


def _long_cell(path: Path) -> InputError:
    return InputError(
        f"{path} has a cell of more than {MOST_CHARACTERS:,} characters, which is the limit. Shorten it, or "
        "look for a quotation mark that is never closed."
    )


def _check_delimited(
    path: Path, is_header: Callable[[Row], bool] | None, encoding: str | None, longest: int, quoting: Any
) -> None:
    with io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig", errors="replace") as file:
        lines = _lines_of(file, longest, path)
        first = list(islice(lines, TITLE_ROWS))
        layout = layout_of(path, [line.rstrip("\n") for line in first], is_header or (lambda _: True))
        rows = csv.reader(
            chain(first[layout.stop if is_header else 0 :], lines),
            delimiter=layout.delimiter,
            skipinitialspace=layout.is_spaced,
            quoting=quoting if layout.delimiter == "\t" else csv.QUOTE_MINIMAL,
        )
        count = 0
        for number, row in enumerate(rows):
            count += any(row) and row != layout.header
            if count > MOST_ROWS or number > _MOST_WITH_BLANKS or len(row) > MOST_COLUMNS:
                check_shape(path, MOST_ROWS + 1, 0)


def _lines_of(file: IO[str], longest: int, path: Path) -> Iterator[str]:
    for line in iter(partial(file.readline, longest), ""):
        if len(line) == longest:
            check_shape(path, 0, 0 if " " in line else max(map(line.count, ",;\t|")))
            raise _long_cell(path)
        yield line.replace("\0", "")  # As in UTF-16.


def _check_json(path: Path, *, of_documents: bool) -> None:
    """Rows are the values of the file, of its one list or object, or of any list or object within that."""
    depth = values = members = inner_members = text_length = 0
    is_in_text, pending, first = False, b"", b""
    for chunk in chunks_of(path):
        chunk = re.sub(rb"\\.", b"", pending + chunk.replace(b"\0", b""))
        pending = b"\\" if chunk.endswith(b"\\") else b""
        text_length = len(chunk) - chunk.rfind(b'"') if b'"' in chunk else text_length + len(chunk)

        marks = np.frombuffer(chunk.translate(None, _ALL_BUT_STRUCTURE), "S1")
        in_text = np.logical_xor.accumulate(marks == b'"') ^ is_in_text
        is_in_text = bool(in_text[-1]) if len(marks) else is_in_text
        if is_in_text and text_length > _LONG and not of_documents:
            raise _long_cell(path)

        marks = marks[~in_text]
        opens, is_comma = (marks == b"[") | (marks == b"{"), marks == b","
        closes = (marks == b"]") | (marks == b"}")
        depths = depth + np.cumsum(opens.view("i1") - closes.view("i1"), dtype="i4")
        depth = int(depths[-1]) if len(marks) else depth
        values += int((opens & (depths == 1)).sum())
        members, most = _commas_within(opens & (depths == 1), is_comma & (depths == 1), members)
        inner_members, most_inner = _commas_within(
            opens & (depths == 2), is_comma & (depths == 2), inner_members
        )
        first = first or marks[:1].tobytes()
        check_shape(path, max(values, most + 1, most_inner + 1), most + 1 if first == b"{" else 0)


def _commas_within(opens: np.ndarray, is_comma: np.ndarray, so_far: int) -> tuple[int, int]:
    """The commas of the last list or object, and the most of any. The first has had some `so_far`."""
    counts = np.bincount(np.cumsum(opens, dtype="i4")[is_comma], minlength=int(opens.sum()) + 1)
    counts[0] += so_far
    return int(counts[-1]), int(counts.max())


def check_parquet(path: Path, source: Any) -> None:
    """Parquet stores a repeated value only once, so its own sizes say little."""
    import pyarrow.parquet as pq

    facts = pq.read_metadata(source)
    check_shape(path, facts.num_rows, facts.num_columns)
    groups = [facts.row_group(number) for number in range(facts.num_row_groups)]
    columns = [group.column(number) for group in groups for number in range(group.num_columns)]
    check_size(path, sum(max(column.total_uncompressed_size, 4 * column.num_values) for column in columns))

    is_text = [column for column in columns if column.physical_type == "BYTE_ARRAY"]
    repeating = {column.path_in_schema for column in is_text if column.has_dictionary_page}
    size = 0
    for batch in pq.ParquetFile(source, read_dictionary=list(repeating)).iter_batches(batch_size=512):
        size += sum(map(_size_when_repeated, batch.columns))
        check_size(path, size)


def _size_when_repeated(column: Any) -> int:
    if isinstance(column, pa.DictionaryArray) and not pa.types.is_primitive(column.type.value_type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if isinstance(column, pa.StructArray):
        return sum(map(_size_when_repeated, column.flatten()))
    return _size_when_repeated(column.values) if pa.types.is_nested(column.type) else column.nbytes
