"""Records, one plain dict per cell, and the table of them that is stored and read."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.errors import InputError

Record = dict[str, Any]

RUN = ["family", "size", "seed"]
CHECKPOINT = [*RUN, "step"]
DIMENSIONS = [*CHECKPOINT, "task"]
CELL = [*DIMENSIONS, "variant"]

CHOICE_METRICS = {"gold_prob": True, "margin": True, "gold_bpb": False, "tie_rate": False}
COUNTS = ["n_items", "n_truncated"]
_TEXTS = ["status", "error", "method"]
_COORDINATES = ["params", "tokens", "flops", "commit", "same_weights_as", "chance"]
SHARED_METRICS = [*CHOICE_METRICS, *COUNTS]
RESERVED = {*DIMENSIONS, *SHARED_METRICS, *_TEXTS, *_COORDINATES, "doc_id"}

IMPORTED = "imported"  # the method and the key of a cell that stepgrid did not compute
METRIC = "metric:"  # the prefix of a frame's metric columns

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
# In a record these start with an underscore. docs/results.md says what each holds.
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
SCHEMA = pa.schema(_PUBLIC | _PRIVATE)


@dataclass(frozen=True)
class TaskInfo:
    """What is known of a task before any checkpoint is loaded."""

    label: str
    key: str  # a digest of all that decides its numbers, but for the checkpoint
    settings: Mapping[str, Any] = field(default_factory=dict)  # as they took effect
    variant: Mapping[str, Any] = field(default_factory=dict)  # those that are not the default
    chance: float | None = None
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)
    members: Sequence[str] = ()

    @cached_property
    def fields(self) -> dict[str, str]:
        """Its share of a record."""
        about = {
            "settings": self.settings,
            "chance": self.chance,
            "higher_is_better": self.higher_is_better,
            "members": self.members,
        }
        return {
            "task": self.label,
            "_key": self.key,
            "_variant": json.dumps(self.variant, sort_keys=True),
            "_about": json.dumps(about, sort_keys=True),
        }


def metric_name(metric: str, filter_name: str = "none") -> str:
    """lm-eval's name, with the filter appended. A slash would start a group in Zarr and NetCDF."""
    suffix = "" if filter_name == "none" else "_" + re.sub(r"\W+", "_", filter_name)
    return (metric + suffix).replace("/", "_")


def with_settings(task: str, variant: Mapping[str, Any]) -> str:
    """Such as `arc_easy[limit=5]`."""
    texts = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in variant.items())
    return f"{task}[{','.join(texts)}]" if variant else task


def check_metric_names(names: Iterable[str], task: str) -> None:
    for name in names:
        if name in RESERVED:
            raise InputError(
                f"{task} has a metric named {name!r}, which the Dataset uses for something else. "
                "Give the metric another name."
            )


@cache
def software() -> str:
    """The versions of the libraries that shape a number, as JSON."""
    names = ("stepgrid", "lm_eval", "torch", "transformers")
    return json.dumps({name: metadata.version(name) for name in names})


def to_table(records: Sequence[Record]) -> pa.Table:
    """Text that a record leaves out is empty; a number is null."""
    columns = []
    for column in SCHEMA:
        key = column.name if column.name in _PUBLIC else f"_{column.name}"
        values = [record.get(key) for record in records]
        if column.type == _TEXT:
            values = [value or "" for value in values]
        columns.append(pa.array(values, column.type))
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def from_table(table: pa.Table) -> list[Record]:
    rows = table.to_pylist()
    records = [{k if k in _PUBLIC else f"_{k}": value for k, value in row.items()} for row in rows]
    return [record | {"metrics": dict(record["metrics"])} for record in records]


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """A row per record, with text as categories and a column for each metric."""
    table = pa.concat_tables(tables or [SCHEMA.empty_table()])
    plain = [name for name in table.column_names if name not in ("metrics", "harness")]
    frame = table.select(plain).to_pandas()
    metrics = table["metrics"].combine_chunks()
    rows = np.repeat(np.arange(len(frame)), np.diff(metrics.offsets))
    names = metrics.keys.dictionary_encode()
    values = np.full((len(names.dictionary), len(frame)), np.nan)
    values[names.indices.to_numpy(), rows] = metrics.items.to_numpy(zero_copy_only=False)
    columns = [METRIC + name for name in names.dictionary.to_pylist()]
    return pd.concat([frame, pd.DataFrame(values.T, columns=columns)], axis=1)


def join(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pandas.concat`, keeping the first frame's text as categories."""
    frames = [frames[0], *(frame for frame in frames[1:] if len(frame))]
    kinds = {}
    for name in frames[0].select_dtypes("category"):
        seen = (text for f in frames if name in f for text in f[name].cat.categories.tolist())
        kinds[name] = pd.CategoricalDtype(list(dict.fromkeys(["", *seen])))

    def recode(frame: pd.DataFrame, name: str) -> Any:
        if name in frame:
            return frame[name].cat.set_categories(kinds[name].categories)
        return pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), dtype=kinds[name])

    alike = [frame.assign(**{name: recode(frame, name) for name in kinds}) for frame in frames]
    return pd.concat(alike, ignore_index=True)


def current(frame: pd.DataFrame) -> pd.DataFrame:
    """The record that stands for each cell: the newest, unless that would hide a good result.

    A failure does not replace a result of the same task and weights. Imports are kept apart.
    """
    done = frame["status"] == "done"
    if not done.all():
        # A checkpoint that could not be fetched has no version, and so shows no change of weights.
        unfetched = _any_in_group(frame, done, [*CELL, "key"]) & (frame["version"] == "")
        frame = frame[done | ~(unfetched | _any_in_group(frame, done, [*CELL, "key", "version"]))]
    order = (
        frame[[*CELL, "time"]].assign(imported=frame["key"] == IMPORTED).sort_values("time", kind="stable")
    )
    return frame[~order.duplicated([*CELL, "imported"], keep="last").sort_index()]


def _any_in_group(frame: pd.DataFrame, flags: pd.Series, columns: list[str]) -> pd.Series:
    return flags.groupby([frame[name] for name in columns], observed=True).transform("any")
