"""Cell results as rows of an Arrow table, and back. docs/results.md describes each column."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from stepgrid.results._cells import CellResult, CheckpointLabels, Provenance, TaskInfo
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
_SINCE_FORMAT_2 = {"reference": _TEXT, "rules": _TEXT, "arrays": _TEXT}
SCHEMA = pa.schema(_PUBLIC | _PRIVATE | _SINCE_FORMAT_2)


@dataclass(frozen=True)
class Storage:
    """The columns that say when a cell was stored, and what the store's other files hold of it."""

    file: str = ""
    time: int | None = None
    item_columns: str = ""
    n_samples: int | None = None
    arrays: str = ""


def to_table(cells: Sequence[CellResult], storage: Sequence[Storage] | None = None) -> pa.Table:
    storage = storage or [Storage()] * len(cells)
    rows = [_to_row(cell) | vars(stored) for cell, stored in zip(cells, storage, strict=True)]
    return pa.table([pa.array([row[c.name] for row in rows], c.type) for c in SCHEMA], schema=SCHEMA)


def from_table(table: pa.Table) -> list[CellResult]:
    """The cells without their items, samples and arrays, which are in other files."""
    return [_from_row(row) for row in table.to_pylist()]


def upgraded(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Some columns of a record file, with empty text for those that its format did not have."""
    present = table.schema.names
    for name in _SINCE_FORMAT_2:
        if name in columns and name not in present:
            table = table.append_column(name, pa.repeat("", len(table)))
    return table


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
        provenance=Provenance(**known),
        method=row["method"] or "",
        scoring_path=row["path"] or "",
        seconds=row["seconds"],
        details=json.loads(row["harness"]) if row["harness"] else None,
    )
