"""Which tasks are the members of a group. A group names them by their plain labels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from stepgrid._support import plain_label
from stepgrid.results._metrics import main_metric

Settings = Mapping[str, Any]


def members_among(settings_by_task: Mapping[str, Settings], group: str, names: Iterable[str]) -> list[str]:
    """The labels of a group's members: for each of their names, the task that has the group's settings."""
    suffix, members = group.removeprefix(plain_label(group)), []
    for name in names:
        if name + suffix in settings_by_task:
            members.append(name + suffix)
            continue
        candidates = [
            task
            for task, settings in settings_by_task.items()
            if plain_label(task) == name and _agree(settings_by_task[group], settings)
        ]
        members += sorted(candidates, key=lambda task: len(settings_by_task[task]))[-1:]
    return members


def _agree(of_group: Settings, of_member: Settings) -> bool:
    """Where members differ in a setting, the group has a digest of their values."""
    return all(
        of_group.get(name) == value or str(of_group.get(name)).startswith("mixed-")
        for name, value in of_member.items()
    )


def members_by_group(dataset: xr.Dataset) -> dict[str, list[str]]:
    """Of the Dataset's own tasks."""
    settings = json.loads(dataset.attrs.get("settings", "{}"))
    present = {task: settings.get(task, {}) for task in np.ravel(dataset["task"]).tolist()}
    groups: dict[str, Sequence[str]] = json.loads(dataset.attrs.get("groups", "{}"))
    return {
        group: members_among(present, group, names) for group, names in groups.items() if group in present
    }


def group_members(dataset: xr.Dataset) -> set[str]:
    """The tasks for which a group that has a score of its own can stand."""
    groups = members_by_group(dataset)
    return {member for group, members in groups.items() if main_metric(dataset, group) for member in members}
