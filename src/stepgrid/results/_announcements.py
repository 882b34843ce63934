"""What a sweep sets out to compute, as records with the status "pending"."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stepgrid._support import digest
from stepgrid.results._cells import TaskInfo
from stepgrid.results._codec import SCHEMA, filled, number_for
from stepgrid.results._names import BEFORE_ALL


class AnnouncedCheckpoint(NamedTuple):
    family: str
    size: str
    seed: int
    step: int
    params: int | None = None
    tokens: int | None = None
    source: str = ""
    version: str = ""  # Of the weights, if it is known already.


def pending_records(
    checkpoints: Sequence[AnnouncedCheckpoint], tasks: Sequence[TaskInfo], is_left: np.ndarray
) -> pa.Table:
    """`is_left` is [checkpoint, task]."""
    described = [(task.label, task.key, task.variant_json, task.about_json) for task in tasks]
    columns = _columns(checkpoints, described, *np.nonzero(is_left))
    return filled(columns, len(columns["task"]))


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
    columns = _columns(list(checkpoints.values()), list(tasks.values()), checkpoint_rows, task_rows)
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


def _columns(
    checkpoints: Sequence[AnnouncedCheckpoint],
    tasks: Sequence[tuple[str, str, str, str]],
    checkpoint_rows: np.ndarray,
    task_rows: np.ndarray,
) -> dict[str, Any]:
    def spread(names: Sequence[str], rows: Sequence[Sequence[Any]], places: np.ndarray) -> dict[str, Any]:
        return {
            name: pa.array([row[at] for row in rows], SCHEMA.field(name).type).take(places)
            for at, name in enumerate(names)
        }

    return {
        **spread(AnnouncedCheckpoint._fields, checkpoints, checkpoint_rows),
        **spread(["task", "key", "variant", "about", "status"], [(*t, "pending") for t in tasks], task_rows),
    }
