"""Cell results as records: rows of an Arrow table, or of a pandas frame. docs/store.md has the columns."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stepgrid.results._cell_results import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.results._names import CHECKPOINT

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PUBLIC = {
    "family": _TEXT,
    "size": _TEXT,
    "seed": pa.int64(),
    "step": pa.int64(),
    "task": _TEXT,
    "status": _TEXT,
    "error": _TEXT,
    "metrics": pa.map_(pa.string(), pa.float64()),
    "host": _TEXT,
    "device": _TEXT,
    "seconds": pa.float64(),
}
_PRIVATE = {
    "variant": _TEXT,
    "key": _TEXT,
    "about": _TEXT,
    "source": _TEXT,
    "version": _TEXT,
    "commit": _TEXT,
    "weights": _TEXT,
    "params": pa.float64(),
    "tokens": pa.float64(),
    "method": _TEXT,
    "path": _TEXT,
    "software": _TEXT,
    "item_columns": _TEXT,
    "n_samples": pa.float64(),
    "harness": pa.string(),
    "file": _TEXT,
    "time": pa.int64(),
}
_SINCE_FORMAT_2 = {
    "reference": _TEXT,
    "rules": _TEXT,
    "arrays": _TEXT,
    "samples_file": _TEXT,
    "stored_as": _TEXT,
    "id": pa.uint64(),
    "sweep": pa.int64(),
    "writer": pa.int64(),
    "order": pa.int64(),
}
_SINCE_FORMAT_3 = {"reads": _TEXT, "pooling": _TEXT, "abandoned": pa.int8()}
SCHEMA = pa.schema(_PUBLIC | _PRIVATE | _SINCE_FORMAT_2 | _SINCE_FORMAT_3)
FORMAT_1_COLUMNS = frozenset(_PUBLIC | _PRIVATE)
_STEP = re.compile(r"/step(\d+)@[^@]*$")  # See `identify_reference`.


@dataclass(frozen=True)
class Storage:
    """The columns that say when a cell was stored, and what the store's other files hold of it."""

    file: str = ""
    samples_file: str = ""
    stored_as: str = ""
    id: int = 0
    time: int = 0
    sweep: int = 0
    writer: int = 0
    order: int = 0
    item_columns: str = ""
    n_samples: int | None = None
    arrays: str = ""
    abandoned: int = 0


def to_table(cells: Sequence[CellResult], storage: Sequence[Storage] | None = None) -> pa.Table:
    storage = storage or [Storage()] * len(cells)
    rows = [_to_row(cell) | vars(stored) for cell, stored in zip(cells, storage, strict=True)]
    return pa.table([pa.array([row[c.name] for row in rows], c.type) for c in SCHEMA], schema=SCHEMA)


def from_table(table: pa.Table) -> list[CellResult]:
    """The cells without their items, samples and arrays, which are in other files."""
    return [_from_row(row) for row in table.to_pylist()]


def filled(columns: Mapping[str, Any], length: int, names: Sequence[str] = SCHEMA.names) -> pa.Table:
    """A table of records from some of their columns. The others are empty."""

    def empty(kind: pa.DataType) -> pa.Array:
        if kind == _TEXT:
            return pa.DictionaryArray.from_arrays(np.zeros(length, np.int32), [""])
        return pa.array(np.zeros(length, int), kind) if pa.types.is_integer(kind) else pa.nulls(length, kind)

    schema = pa.schema(map(SCHEMA.field, names))
    table = pa.table({c.name: columns[c.name] if c.name in columns else empty(c.type) for c in schema})
    return table.cast(schema)


def to_parquet(table: pa.Table, *, small: bool = False) -> bytes:
    """Thousands of small files are opened at once, and zstd or Arrow's schema doubles the cost of each."""
    sink, compression = pa.BufferOutputStream(), "snappy" if small else "zstd"
    pq.write_table(table, sink, compression=compression, store_schema=not small, write_statistics=False)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """All of a file, or those of `columns` that it has."""
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(columns, use_threads=False)


def to_record(cell: CellResult) -> dict[str, Any]:
    """A cell as `to_bag` gives it: a dict in which the private keys start with an underscore."""
    outputs = {"items": cell.items, "samples": cell.samples, "arrays": cell.arrays}
    return {
        name if name in _PUBLIC else f"_{name}": value for name, value in (_to_row(cell) | outputs).items()
    }


def from_record(record: Mapping[str, Any]) -> CellResult:
    """A record may leave out all but its labels and status."""
    return _from_row({name: record.get(name if name in _PUBLIC else f"_{name}") for name in SCHEMA.names})


def _to_row(cell: CellResult) -> dict[str, Any]:
    return {
        **cell.checkpoint._asdict(),
        **vars(cell.provenance),
        "task": cell.task.label,
        "key": cell.task.key,
        "variant": cell.task.variant_json,
        "about": cell.task.about_json,
        "status": cell.status,
        "error": cell.error,
        "metrics": dict(cell.metrics),
        "pooling": json.dumps(cell.pooling) if cell.pooling else "",
        "method": cell.method,
        "path": cell.scoring_path,
        "seconds": cell.seconds,
        "harness": None if cell.details is None else json.dumps(cell.details),
    }


def _from_row(row: Mapping[str, Any]) -> CellResult:
    known = {f.name: row[f.name] for f in fields(Provenance) if row[f.name] is not None}
    return CellResult(
        checkpoint=CheckpointLabels(*(row[name] for name in CHECKPOINT)),
        task=TaskInfo.from_json(row["task"], row["key"] or "", row["variant"], row["about"]),
        status=row["status"],
        error=row["error"] or "",
        metrics=dict(row["metrics"] or {}),
        pooling=json.loads(row["pooling"] or "{}"),
        provenance=Provenance(**known),
        method=row["method"] or "",
        scoring_path=row["path"] or "",
        seconds=row["seconds"],
        details=json.loads(row["harness"]) if row["harness"] else None,
    )


class MetricValues(NamedTuple):
    rows: np.ndarray  # Positions in the frame.
    values: np.ndarray


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """Text becomes categories. Metrics stay in one column of maps, since most tasks have few of them."""
    table = pa.concat_tables(tables or [SCHEMA.empty_table()]).combine_chunks()
    return table.to_pandas(types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_map(kind) else None)


def from_frame(frame: pd.DataFrame, names: Sequence[str] = SCHEMA.names) -> pa.Table:
    columns = {}
    for name in set(names) & set(frame):
        values = frame[name]
        is_coded = isinstance(values.dtype, pd.CategoricalDtype)
        columns[name] = pa.array(values.cat.remove_unused_categories() if is_coded else values)
    return filled(columns, len(frame), names)


def metric_values(
    frame: pd.DataFrame, only: Sequence[str] | None = None, *, nan: bool = False
) -> dict[str, MetricValues]:
    """Each metric's values other than NaN, and the rows that have them. With `nan`, those that are NaN."""
    maps = pa.table({"maps": pa.array(frame["metrics"])})["maps"].combine_chunks()
    offsets = maps.offsets.to_numpy()
    inside = slice(offsets[0], offsets[-1])
    names = maps.keys[inside].dictionary_encode()
    rows = np.repeat(np.arange(len(frame), dtype=np.int32), np.diff(offsets))
    values, codes = maps.items[inside].to_numpy(zero_copy_only=False), names.indices.to_numpy()
    is_wanted = np.isnan(values) == nan
    found = (
        (name, np.flatnonzero((codes == code) & is_wanted))
        for code, name in enumerate(names.dictionary.to_pylist() if is_wanted.any() else [])
        if only is None or name in only
    )
    return {name: MetricValues(rows[at], values[at]) for name, at in found if len(at)}


def are_among(rows: pd.DataFrame, others: pd.DataFrame | Collection[Any], names: Sequence[str]) -> np.ndarray:
    """For each row, whether one of the others has the same values in these columns. They may be tuples."""
    if isinstance(others, pd.DataFrame):
        others = pd.MultiIndex.from_frame(others[list(names)])
    return pd.MultiIndex.from_frame(rows[list(names)]).isin(others)


def replaced(column: pd.Series, where: pd.Series | np.ndarray, texts: Sequence[str] | str) -> pd.Series:
    """A column of categories, in some of whose rows each category is replaced by its entry in `texts`."""
    old = column.cat.categories.tolist()
    codes, categories = pd.factorize(
        pd.Index([*old, *([texts] * len(old) if isinstance(texts, str) else texts)])
    )
    new = codes[column.cat.codes.to_numpy(int) + len(old) * np.asarray(where)]
    return pd.Series(pd.Categorical.from_codes(new, categories), column.index)


def reference_steps(cells: pd.DataFrame) -> pd.Series:
    """NaN for a cell that was compared with nothing."""
    texts = cells["reference"].cat
    steps = [float(found[1]) if (found := _STEP.search(text)) else np.nan for text in texts.categories]
    return pd.Series(np.array(steps, dtype=float)[texts.codes], cells.index).where(cells["status"] == "done")
