"""Records of format 1, as those of today."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from stepgrid._support import digest
from stepgrid.results import BEFORE_ALL, FORMAT_1_COLUMNS, filled, from_parquet
from stepgrid.store._calls import AnnouncedCheckpoint, pending_columns


def upgraded(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Some columns of records as they were read, with those that format 1 lacks worked out."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "id" not in columns:
        ids = number_for(table["file"]) + number_for(table["task"]) + table["time"].to_numpy().view(np.uint64)
        columns |= {
            "id": ids,
            "order": table["time"],
            "samples_file": table["file"],
            "stored_as": table["task"],
        }
    return filled(columns, len(table), names)


def number_for(texts: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """A 64-bit digest of each text."""
    coded = pa.chunked_array([texts] if isinstance(texts, pa.Array) else texts).cast(pa.string())
    coded = coded.combine_chunks().dictionary_encode()
    digests = b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in coded.dictionary.to_pylist())
    return np.frombuffer(digests, "<u8")[coded.indices.to_numpy()]


def from_unchecked_parquet(content: bytes, columns: Sequence[str]) -> pa.Table:
    """Raises for whatever would otherwise fail later, and take the whole store with it."""
    table = from_parquet(content, columns)
    table.validate(full=True)
    names = table.column_names
    if FORMAT_1_COLUMNS.intersection(columns).difference(names):
        raise ValueError("A column is missing.")
    if any(table[name].null_count for name in ("family", "size", "seed", "step", "task", "status", "time")):
        raise ValueError("A label is missing.")
    for name in {"variant", "about", "software", "item_columns"}.intersection(names):
        for text in table[name].to_pylist():
            _require_json(text)
    return table


@lru_cache(1024)
def _require_json(text: str) -> None:
    json.loads(text or "{}")


def pending_in_format_1(sweeps: Iterable[Mapping[str, Any]], names: Sequence[str]) -> pa.Table:
    """Format 1 kept each sweep's whole grid in `sweeps/`, and did not say when it ran."""
    checkpoints: dict[tuple[Any, ...], AnnouncedCheckpoint] = {}
    tasks: dict[tuple[str, str], tuple[str, str, str, str]] = {}
    asked_of: dict[tuple[str, str], dict[tuple[Any, ...], None]] = {}  # The inner dicts are ordered sets.
    for sweep in sweeps:
        grid = {tuple(row[:4]): AnnouncedCheckpoint(*row) for row in sweep["checkpoints"]}
        checkpoints |= grid
        labels = dict.fromkeys(grid)
        for task in sweep["tasks"]:
            tasks[task["task"], task["_variant"]] = (
                task["task"],
                task["_key"],
                task["_variant"],
                task["_about"],
            )
            asked_of.setdefault((task["task"], task["_variant"]), {}).update(labels)

    number_of = {labels: number for number, labels in enumerate(checkpoints)}
    checkpoint_rows = np.array([number_of[labels] for task in tasks for labels in asked_of[task]], dtype=int)
    task_rows = np.repeat(np.arange(len(tasks)), [len(asked_of[task]) for task in tasks])
    columns = pending_columns(list(checkpoints.values()), list(tasks.values()), checkpoint_rows, task_rows)
    checkpoint_ids, task_ids = (
        number_for(pa.array(map(json.dumps, keys), pa.string())) for keys in (checkpoints, tasks)
    )
    columns["id"] = checkpoint_ids[checkpoint_rows] + task_ids[task_rows]
    columns["order"] = np.full(len(task_rows), BEFORE_ALL)
    return filled(columns, len(task_rows), names)


def read_format_1_sweep(path: str, content: bytes) -> dict[str, Any]:
    """Such a file is named by the digest of what it holds."""
    sweep = json.loads(content)
    if digest(sweep) not in path:
        raise ValueError(f"{path} does not match its name.")
    return sweep
