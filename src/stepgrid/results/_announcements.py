"""What each sweep set out to compute. A cell that is announced and has no record is pending."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stepgrid.results._cells import TaskInfo


class AnnouncedCheckpoint(NamedTuple):
    family: str
    size: str
    seed: int
    step: int
    params: int | None
    tokens: int | None


def announcement(checkpoints: Sequence[AnnouncedCheckpoint], tasks: Sequence[TaskInfo]) -> dict[str, Any]:
    """The content of a file in `sweeps/`."""
    described = [
        {"task": task.label, "_key": task.key, "_variant": task.variant_json, "_about": task.about_json}
        for task in tasks
    ]
    return {"checkpoints": checkpoints, "tasks": described}


def pending_cells(announcements: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A row for every cell that any of these sweeps has, with the status "pending"."""
    checkpoints: dict[tuple[Any, ...], Sequence[Any]] = {}
    tasks: dict[tuple[str, str], Mapping[str, str]] = {}
    # For each task, the checkpoints that it was asked of. The dicts serve as ordered sets.
    asked_of: dict[tuple[str, str], dict[tuple[Any, ...], None]] = defaultdict(dict)
    for sweep in announcements:
        grid = {tuple(row[:4]): row for row in sweep["checkpoints"]}
        checkpoints |= grid
        labels = dict.fromkeys(grid)
        for task in sweep["tasks"]:
            tasks[task["task"], task["_variant"]] = task
            asked_of[task["task"], task["_variant"]] |= labels

    number_of = {labels: number for number, labels in enumerate(checkpoints)}
    checkpoint_rows = np.array([number_of[labels] for task in tasks for labels in asked_of[task]], dtype=int)
    task_rows = np.repeat(np.arange(len(tasks)), [len(asked_of[task]) for task in tasks])
    halves = [
        _checkpoint_frame(checkpoints.values()).take(checkpoint_rows),
        _task_frame(tasks.values()).take(task_rows),
    ]
    return pd.concat([half.reset_index(drop=True) for half in halves], axis=1).assign(time=0)


def _checkpoint_frame(checkpoints: Iterable[Sequence[Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(checkpoints, columns=AnnouncedCheckpoint._fields)
    return frame.astype({"family": "category", "size": "category", "params": float, "tokens": float})


def _task_frame(tasks: Iterable[Mapping[str, str]]) -> pd.DataFrame:
    frame = pd.DataFrame(tasks).rename(columns=lambda name: name.lstrip("_"))
    return frame.assign(status="pending").astype("category")
