"""Tables of item scores and of item text, as they are stored: a few column types, several tasks a file."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepgrid._support import listing
from stepgrid.errors import RunError
from stepgrid.results._names import DIMENSIONS
from stepgrid.results._records import to_parquet

_NUMBERS = [pa.float64(), pa.int64(), pa.uint64(), pa.bool_()]
_LISTS = [pa.list_(kind) for kind in (*_NUMBERS, pa.string())]
ITEM_TYPES = {str(kind): kind for kind in (*_NUMBERS, pa.string(), *_LISTS)}


def to_item_table(items: pd.DataFrame | Mapping[str, Any]) -> pa.Table:
    """A measure's table in the stored types, with `doc_id` first. Widening a number loses nothing."""
    named = [(_column_name(name), values) for name, values in _aligned(items).items()]
    names = [name for name, _ in named]
    if refused := [name for name in names if name in DIMENSIONS or names.count(name) > 1]:
        raise RunError(
            f"The table cannot have the column {refused[0]!r}. Each column needs a name of its own, "
            f"and stepgrid adds {listing(DIMENSIONS)}."
        )
    columns = {}
    for name, values in named:
        if _dtype_kind(values) == "c":  # Parquet has no complex numbers.
            columns[f"{name}_real"] = to_column(name, np.real(np.asarray(values)))
            columns[f"{name}_imag"] = to_column(name, np.imag(np.asarray(values)))
        else:
            columns[name] = to_column(name, values)
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        described = (f"{name} has {len(column)}" for name, column in columns.items())
        raise RunError(f"The table's columns must have one length, but {listing(described)}.")
    return pa.table({"doc_id": np.arange(max(lengths, default=0)), **columns})


def _aligned(items: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame | Mapping[str, Any]:
    """The columns by pandas' rules: Series match by index, and a single value fills its column."""
    if not isinstance(items, pd.DataFrame):
        items = {
            name: values.tolist() if hasattr(values, "detach") else values for name, values in items.items()
        }
        if not any(isinstance(values, pd.Series) or np.isscalar(values) for values in items.values()):
            return items
        try:
            items = pd.DataFrame(items)
        except ValueError as error:
            raise RunError(f"The items do not make a table. {error}.") from None
    # An index of plain row numbers says nothing, but any other holds labels.
    if items.index.nlevels > 1 or not pd.api.types.is_integer_dtype(items.index):
        names = [name or f"index{level or ''}" for level, name in enumerate(items.index.names)]
        items = items.rename_axis(names)
    return items.reset_index([name for name in items.index.names if name and name not in items])


def _column_name(name: object) -> str:
    """A pivot or a `groupby` can name a column with a tuple."""
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _dtype_kind(values: Any) -> str:
    return getattr(getattr(values, "dtype", None), "kind", "")


def to_column(name: str, values: Any) -> pa.Array:
    try:
        # Arrow would keep a view of the numbers, which a later task might change.
        copied = values.copy() if isinstance(values, np.ndarray | pd.Series) else values
        column = pa.array(copied.astype(float) if _dtype_kind(copied) == "f" else copied)
        kind = _stored_type(column.type)
    except (pa.ArrowException, OverflowError, TypeError):
        types = dict.fromkeys(
            type(v).__name__ for v in (values if isinstance(values, Iterable) else [values])
        )
        raise RunError(
            f"The table's column {name!r} holds values of type {listing(types)}. A column must be a sequence "
            "of numbers, of texts, or of lists of those. Convert a tensor with .item() or .tolist()."
        ) from None
    if kind in _NUMBERS and column.null_count:  # NumPy's whole numbers and booleans cannot be missing.
        kind = pa.float64()
    return column if column.type == kind else column.cast(kind, safe=False)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _stored_type(kind.value_type)
    if pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type):
        return pa.list_(_stored_type(kind.value_type))
    if kind in _NUMBERS:
        return kind
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return pa.float64()
    if kind in (pa.string(), pa.large_string()) or pa.types.is_temporal(kind):
        return pa.string()
    raise TypeError(kind)


def describe_columns(table: pa.Table) -> str:
    """The JSON that a record keeps of its items. A table with no rows counts as no table."""
    return json.dumps({column.name: str(column.type) for column in table.schema if len(table)})


def stack(tables: Mapping[str, pa.Table]) -> pa.Table:
    """Several tasks' items as one table. A name that is taken by another type becomes `name::type`."""
    first_types: dict[str, pa.DataType] = {}
    labelled = []
    for task, table in tables.items():
        names = [
            c.name if first_types.setdefault(c.name, c.type) == c.type else f"{c.name}::{c.type}"
            for c in table.schema
        ]
        labelled.append(table.rename_columns(names).add_column(0, "task", pa.repeat(task, len(table))))
    return pa.concat_tables(labelled, promote_options="default")


def stored_names(name: str) -> list[str]:
    """Every name under which `stack` may have put a column."""
    return [name, *(f"{name}::{kind}" for kind in ITEM_TYPES)]


def common_type(kinds: Collection[pa.DataType]) -> pa.DataType:
    """The type of a column in which several tasks' items are read together."""
    if len(kinds) == 1:
        return next(iter(kinds))
    if all(kind in _NUMBERS for kind in kinds):
        return pa.float64()
    if all(kind in _LISTS and kind.value_type in _NUMBERS for kind in kinds):
        return pa.list_(pa.float64())
    return pa.string()


def read_column(table: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    """A column of a stacked table, as `kind`. Where a task has no such column, it is null."""
    found = [table[stored] for stored in stored_names(name) if stored in table.schema.names]
    parts = [_converted(column, kind) for column in found if column.null_count < len(column)]
    return pc.coalesce(*parts) if parts else pa.nulls(len(table), kind)


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_list(column.type) and kind == pa.string():
        return pa.array([None if row is None else json.dumps(row) for row in column.to_pylist()], kind)
    return column.cast(kind, safe=False)


def encode_item_text(text: pd.DataFrame) -> bytes:
    """Rows are numbered from 0, unless there is a `doc_id`. A column that is not plain is kept as JSON."""
    columns = {"doc_id": pa.array(text["doc_id"] if "doc_id" in text else range(len(text)), pa.int64())}
    names = apart_from([*DIMENSIONS], map(str, text.columns))
    for name, values in text.items():
        if name == "doc_id":
            continue
        try:
            columns[names[str(name)]] = to_column(str(name), values)
        except (RunError, UnicodeError):
            columns[names[str(name)]] = pa.array(map(_as_text, values), pa.string())
    return to_parquet(pa.table(columns))


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def apart_from(taken: Collection[str], names: Iterable[str]) -> dict[str, str]:
    """What to call each of the data's own columns. One whose name is taken gets the prefix `item_`."""
    free = {name: name for name in names}
    for name in (name for name in free if name in taken):
        others = {*taken, *free, *free.values()}
        while free[name] in others:
            free[name] = f"item_{free[name]}"
    return free
