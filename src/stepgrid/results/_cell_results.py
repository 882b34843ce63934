"""A cell is one task on one checkpoint. These types hold its result, and how it came about."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from typing import Any, NamedTuple

import pyarrow as pa
import xarray as xr


class CheckpointLabels(NamedTuple):
    family: str
    size: str
    seed: int
    step: int


@dataclass(frozen=True)
class TaskInfo:
    """What is known of a task before any checkpoint is loaded."""

    label: str
    key: str = ""  # A digest of all that decides its numbers, apart from the checkpoint.
    settings: Mapping[str, Any] = field(default_factory=dict)  # As they took effect.
    variant: Mapping[str, Any] = field(default_factory=dict)  # The settings that are not at their default.
    chance: float | None = None
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)
    members: Sequence[str] = ()  # The labels of the tasks that this one combines, if it is a group.
    member_keys: Sequence[str] = ()
    usual_shots: int | None = None  # For an import: the number of shots that is left out of its label.
    files: Sequence[str] = ()  # That it was made from.

    @cached_property
    def variant_json(self) -> str:
        return json.dumps(self.variant, sort_keys=True)

    @cached_property
    def about_json(self) -> str:
        """Empty for a task that is known only by its label, as in a record made by hand."""
        about: dict[str, Any] = {
            "settings": self.settings,
            "chance": self.chance,
            "higher_is_better": self.higher_is_better,
            "members": self.members,
        }
        if self.member_keys:
            about["member_keys"] = self.member_keys
        if self.files:
            about["files"] = self.files
        if self.usual_shots is not None:
            about["usual_shots"] = self.usual_shots
        return json.dumps(about, sort_keys=True) if self.key else ""

    @classmethod
    def from_json(cls, label: str, key: str, variant: str, about: str) -> "TaskInfo":
        return cls(label, key, variant=json.loads(variant or "{}"), **json.loads(about or "{}"))


@dataclass(frozen=True)
class Provenance:
    """The weights, software and machine that a result came from. What is not known is empty."""

    source: str = ""  # Where the checkpoint is.
    version: str = ""  # The commit or digest of each of the checkpoint's parts.
    commit: str = ""  # The hub commit of the weights.
    weights: str = ""  # The SHA-256 of each weight file, with spaces between.
    reference: str = ""  # The name and version of the checkpoint that it was compared with.
    params: float | None = None
    tokens: float | None = None
    software: str = ""  # As `software_versions` gives it, and the back end if a scorer was used.
    rules: str = ""  # Which edition of stepgrid's rules of scoring it was computed under.
    reads: str = ""  # The files and variables that a user's code read for it, with a digest of them.
    host: str = ""
    device: str = ""

    def on_backend(self, name: str) -> "Provenance":
        """The back end is counted among the software."""
        if not (name and self.software):
            return self
        return replace(self, software=json.dumps(json.loads(self.software) | {"backend": name}))

    @staticmethod
    def facts_in(software: str) -> dict[str, str]:
        """As a Dataset's attributes and lm-eval's files name them."""
        return {
            name if name == "backend" else f"{name}_version": version
            for name, version in json.loads(software).items()
        }


@dataclass(frozen=True)
class CellResult:
    """One cell's outcome. `items` and `samples` are None if they were not asked for."""

    checkpoint: CheckpointLabels
    task: TaskInfo
    status: str = "done"
    error: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    pooling: Mapping[str, str | None] = field(default_factory=dict)  # See `_pooling.py`.
    provenance: Provenance = field(default_factory=Provenance)
    method: str = ""  # How the model was scored, such as "causal".
    scoring_path: str = ""  # "packed" or "padded".
    seconds: float | None = None
    details: Mapping[str, Any] | None = None  # Its entry in an lm-eval results file.
    items: pa.Table | None = None
    samples: Sequence[str] | None = None  # Lines of JSON.
    arrays: xr.Dataset | None = None

    @property
    def is_done(self) -> bool:
        return self.status == "done"


def place_of_weights(source: str) -> str:
    """A record's `source` may go on to name a base model or a tokenizer."""
    return source.partition(" + ")[0]


def hashes_of_files(weights: str) -> str:
    """A record's `weights` without the mark that each has if the model was transformed."""
    return " ".join(hashed.partition(":")[0] for hashed in weights.split())


@cache
def software_versions() -> str:
    """The versions of the libraries that shape a number, as JSON."""
    names = ("stepgrid", "lm_eval", "torch", "transformers")
    return json.dumps({name: metadata.version(name) for name in names})
