"""Scalars in TensorBoard's event files."""

import io
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from stepgrid._support import require_extra, write_atomically

Scalars = dict[str, dict[int, float]]  # By tag, and then by step.
OWN_SUFFIX = ".stepgrid"  # Of the files that stepgrid writes.


class Point(NamedTuple):
    tag: str
    step: int
    value: float


def is_event_file(path: Path) -> bool:
    return path.name.startswith("events.out.tfevents.")


def read_points(path: Path) -> Iterator[Point]:
    """In the order of writing. A file that is still being written gives what it has so far."""
    require_extra("Reading TensorBoard's files", "tensorboard", extra="tensorboard")
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield Point(value.tag, event.step, value.simple_value)
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                number = make_ndarray(value.tensor)
                if number.dtype.kind in "fiu" and value.metadata.plugin_data.plugin_name in ("", "scalars"):
                    yield Point(value.tag, event.step, float(number))


def by_tag(points: Iterable[Point]) -> Scalars:
    scalars: Scalars = defaultdict(dict)
    for tag, step, value in points:
        scalars[tag][step] = value
    return dict(scalars)


def by_step(scalars: Mapping[str, Mapping[int, float]]) -> dict[int, dict[str, float]]:
    """In order of step."""
    rows: dict[int, dict[str, float]] = defaultdict(dict)
    for tag, curve in scalars.items():
        for step, value in curve.items():
            rows[step][tag] = value
    return dict(sorted(rows.items()))


def write_scalars(folder: Path, scalars: Scalars) -> None:
    """A new file, which appears whole. TensorBoard reads files in the order of their names."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    content, now = io.BytesIO(), time.time_ns()
    records = RecordWriter(content)
    records.write(Event(wall_time=now / 1e9, file_version="brain.Event:2").SerializeToString())
    for step, row in by_step(scalars).items():
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in row.items()])
        records.write(Event(wall_time=now / 1e9, step=step, summary=summary).SerializeToString())
    name = f"events.out.tfevents.{now // 10**9}.{now % 10**9:09d}{OWN_SUFFIX}"
    write_atomically(folder / name, content.getvalue())
