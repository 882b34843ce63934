"""Drops, renames and abandoned steps. Each is one small file that readers apply, so it happens whole."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.results import IMPORTED, from_parquet, replaced, to_parquet
from stepgrid.store._files import StoreFiles
from stepgrid.suites import Run


@dataclass(frozen=True)
class Rename:
    """It applies to all that was written by calls that began before it, even if they are still running."""

    time: int
    label: Literal["task", "family"]
    old: str
    new: str
    members: Mapping[str, str] = field(default_factory=dict)  # New labels for a group's, by the old ones.

    def apply(self, records: pd.DataFrame) -> pd.DataFrame:
        if self.label == "task":
            changes = {"task": self._name, "about": self._members}
        else:
            changes = {"family": self._family, "reference": self._name}
        earlier = records["writer"] < self.time
        return records.assign(
            **{
                name: replaced(records[name], earlier, list(map(change, records[name].cat.categories)))
                for name, change in changes.items()
            }
        )

    def _family(self, family: str) -> str:
        return self.new if family == self.old else family

    def _name(self, name: str) -> str:
        """A task's parts and a table's settings follow its label, and a reference starts with its family."""
        if name in self.members:
            return self.members[name]
        separators = "/[" if self.label == "task" else "/"
        is_renamed = f"{name}/".startswith(tuple(self.old + separator for separator in separators))
        return self.new + name.removeprefix(self.old) if is_renamed else name

    def _members(self, text: str) -> str:
        if not (about := json.loads(text or "{}")).get("members"):
            return text
        return json.dumps(about | {"members": list(map(self._name, about["members"]))}, sort_keys=True)


@dataclass(frozen=True)
class Abandonment:
    """The run went back to an earlier step. What had been computed of these steps is no longer part of it."""

    time: int
    family: str
    size: str
    seed: int
    steps: Sequence[int]

    def apply(self, records: pd.DataFrame) -> pd.DataFrame:
        is_of_model = (records["family"] == self.family) & (records["size"] == self.size)
        is_of_run = is_of_model & (records["seed"] == self.seed)
        is_earlier = (records["time"] < self.time) & (records["writer"] < self.time)
        is_abandoned = is_of_run & records["step"].isin(self.steps) & is_earlier
        is_computed = records["key"] != IMPORTED
        return records.assign(abandoned=records["abandoned"].mask(is_abandoned & is_computed, 1))


class Edits:
    """All of a store's edits, as they are when this is built."""

    def __init__(self, files: StoreFiles) -> None:
        paths = files.paths("edits")
        changes = files.read_once_each((p for p in paths if p.endswith(".json")), json.loads)
        drops = files.read_once_each((p for p in paths if p.endswith(".parquet")), from_parquet)
        edits = (
            Rename(**fields) if "label" in fields else Abandonment(**fields) for fields in changes.values()
        )
        self.changes = sorted(edits, key=lambda edit: edit.time)
        self.dropped = np.concatenate(
            [np.empty(0, np.uint64), *(ids["id"].to_numpy() for ids in drops.values())]
        )

    def apply(self, records: pd.DataFrame) -> pd.DataFrame:
        if len(self.dropped):
            records = records[~records["id"].isin(self.dropped)]
        for change in self.changes:
            records = change.apply(records)
        return records

    def earlier_names_of(self, runs: Collection[Run]) -> set[Run]:
        """These runs, and the labels under which any of their records may have been written."""
        names = set(runs)
        for edit in reversed(self.changes):
            if isinstance(edit, Rename) and edit.label == "family":
                names |= {(edit.old, size, seed) for family, size, seed in names if family == edit.new}
        return names


def write_edit(files: StoreFiles, edit: Rename | Abandonment) -> None:
    files.write(f"edits/{edit.time}", ".json", json.dumps(asdict(edit)).encode(), twice=True)


def write_drop(files: StoreFiles, time: int, ids: Sequence[int] | pd.Series) -> None:
    files.write(
        f"edits/{time}", ".parquet", to_parquet(pa.table({"id": pa.array(ids, pa.uint64())})), twice=True
    )
