"""The store: immutable files, a few per checkpoint. docs/results.md gives the format."""

import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stepgrid._support import digest, listing, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._folder import Folder
from stepgrid.results._records import CHECKPOINT, SCHEMA, Record, TaskInfo, from_table, to_frame, to_table

FORMAT = 1
ROOT = "_store"

_FORMAT_FILE = f"{ROOT}/format.json"
_ONLY_IN_LOAD = ("harness", "host", "device", "seconds")


class Store:
    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        """Opening writes nothing."""
        self.folder = Folder(location)
        self._last_time = 0
        self._exists = self.folder.exists(_FORMAT_FILE)
        if self._exists:
            self._check_format()
        elif must_exist:
            raise NotFoundError(
                f"{self.folder.name} holds no stepgrid results. "
                "Give the folder that was the output of `evaluate` or `stepgrid run`."
            )

    def _check_format(self) -> None:
        name = self.folder.name
        try:
            found = int(json.loads(self.folder.read(_FORMAT_FILE))["format"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name}/{_FORMAT_FILE} is damaged. Restore it from a copy.") from None
        if found > FORMAT:
            raise InputError(
                f"{name} is in format {found}, from a newer stepgrid; this one reads format "
                f"{FORMAT}. Upgrade stepgrid. Nothing was changed."
            )

    def announce(self, checkpoints: Sequence[Sequence[Any]], tasks: Sequence[TaskInfo]) -> None:
        """Say what a sweep is to compute. A checkpoint is its four labels, params and tokens."""
        sweep = {"checkpoints": checkpoints, "tasks": [task.fields for task in tasks]}
        self._write(f"sweeps/{digest(sweep)}.json", json.dumps(sweep).encode())

    def add(self, records: Sequence[Record]) -> pa.Table:
        """Store records of one checkpoint. Their file goes last, so what it refers to exists."""
        family, size, seed, step = (records[0][name] for name in CHECKPOINT)
        name = f"{_run_folder((family, size, seed))}/{step}-{uuid.uuid4().hex[:16]}.parquet"
        # After all that has been read, even from a writer whose clock runs ahead.
        self._last_time = max(time.time_ns(), self._last_time + 1)
        rows, items, samples = [], [], []
        for record in records:
            row = record | {"_file": name, "_time": self._last_time}
            if (columns := record.get("_items")) is not None:
                table = pa.table(columns)
                row["_item_columns"] = json.dumps({f.name: str(f.type) for f in table.schema})
                if len(table):
                    items.append(table.add_column(0, "task", pa.repeat(row["task"], len(table))))
            if (lines := record.get("_samples")) is not None:
                row["_n_samples"] = len(lines)
                samples += [(row["task"], line) for line in lines]
            rows.append(row)
        if items:
            self._write(f"items/{name}", _parquet(_stack(items)))
        if samples:
            tasks, lines = zip(*samples, strict=True)
            self._write(f"samples/{name}", _parquet(pa.table({"task": tasks, "sample": lines})))
        table = to_table(rows)
        self._write(f"records/{name}", _parquet(table, small=True))
        return table

    def records(
        self, runs: Collection[tuple[str, str, int]] | None = None, *, without: Collection[str] = ()
    ) -> pd.DataFrame:
        """Every record ever stored, of these runs or of all. Each column left out saves time."""
        names = self.files("records", runs)
        schema = pa.schema(column for column in SCHEMA if column.name not in {*_ONLY_IN_LOAD, *without})
        columns, damaged = schema.names, []

        def read(batch: list[str]) -> pa.Table:
            tables = []
            for name in batch:
                try:
                    tables.append(self.table("records", name, columns))
                except pa.ArrowException:
                    damaged.append(name)
            return pa.concat_tables(tables or [schema.empty_table()]).combine_chunks().cast(schema)

        threads, size = (min(4, pa.cpu_count()), 128) if self.folder.is_local else (32, 8)
        with ThreadPoolExecutor(threads) as pool:
            tables = list(pool.map(read, (names[i : i + size] for i in range(0, len(names), size))))
        if damaged:
            warn(f"Damaged, and so left out of {self.folder.name}/{ROOT}/records: {listing(damaged)}.")
        frame = to_frame(tables)
        self._last_time = int(np.max(frame["time"].to_numpy(), initial=self._last_time))
        return frame

    def load(self, cells: pd.DataFrame, *, samples: bool = False) -> list[Record]:
        """Whole records, for some rows of `records()`."""
        records = []
        for name, tasks in cells.groupby("file", observed=True)["task"]:
            wanted = set(tasks)
            found = [r for r in from_table(self.table("records", name)) if r["task"] in wanted]
            if samples and any(record["_n_samples"] for record in found):
                lines = self.table("samples", name).to_pandas().groupby("task")["sample"].agg(list)
                found = [record | {"_samples": lines.get(record["task"], [])} for record in found]
            records += found
        return records

    def announced(self) -> pd.DataFrame:
        """A pending row for every cell that some sweep set out to compute."""
        checkpoints: dict[tuple[Any, ...], Sequence[Any]] = {}
        tasks: dict[tuple[str, str], Mapping[str, str]] = {}
        wanted: dict[tuple[str, str], dict[tuple[Any, ...], None]] = defaultdict(dict)
        for name in self.files("sweeps"):
            sweep = json.loads(self.folder.read(f"{ROOT}/sweeps/{name}"))
            grid = {tuple(row[:4]): row for row in sweep["checkpoints"]}
            checkpoints |= grid
            members = dict.fromkeys(grid)
            for task in sweep["tasks"]:
                tasks[task["task"], task["_variant"]] = task
                wanted[task["task"], task["_variant"]] |= members
        number = {labels: i for i, labels in enumerate(checkpoints)}
        rows = np.array([number[labels] for task in tasks for labels in wanted[task]], dtype=int)
        columns = np.repeat(np.arange(len(tasks)), [len(wanted[task]) for task in tasks])
        left = pd.DataFrame(checkpoints.values(), columns=[*CHECKPOINT, "params", "tokens"]).astype(
            {"family": "category", "size": "category", "params": float, "tokens": float}
        )
        right = pd.DataFrame(tasks.values()).rename(columns=lambda name: name.lstrip("_"))
        right = right.assign(status="pending").astype("category")
        parts = [left.take(rows).reset_index(drop=True), right.take(columns).reset_index(drop=True)]
        return pd.concat(parts, axis=1).assign(time=0)

    def files(self, kind: str, runs: Iterable[tuple[str, str, int]] | None = None) -> list[str]:
        if runs is None:
            return self.folder.files(f"{ROOT}/{kind}")
        folders = map(_run_folder, runs)
        return [f"{at}/{name}" for at in folders for name in self.folder.files(f"{ROOT}/{kind}/{at}")]

    def table(self, kind: str, name: str, columns: list[str] | None = None) -> pa.Table:
        file = pq.ParquetFile(pa.BufferReader(self.folder.read(f"{ROOT}/{kind}/{name}")), pre_buffer=False)
        return file.read(columns, use_threads=False)

    def _write(self, name: str, data: bytes) -> None:
        if not self._exists:
            self.folder.write(_FORMAT_FILE, json.dumps({"format": FORMAT}).encode(), durable=True)
            self._exists = True
        self.folder.write(f"{ROOT}/{name}", data, durable=True)


def _run_folder(run: tuple[str, str, int]) -> str:
    return digest(*run)[:16]  # labels are users' text, and make unsafe names


def _stack(tables: list[pa.Table]) -> pa.Table:
    """One table of several tasks' items. A column that they type differently becomes text."""
    types = defaultdict(set)
    for table in tables:
        for column in table.schema:
            types[column.name].add(column.type)
    schemas = [
        pa.schema((c.name, c.type if len(types[c.name]) == 1 else pa.string()) for c in table.schema)
        for table in tables
    ]
    alike = [t if t.schema == s else t.cast(s) for t, s in zip(tables, schemas, strict=True)]
    return pa.concat_tables(alike, promote_options="default")


def _parquet(table: pa.Table, *, small: bool = False) -> bytes:
    """Thousands of small files are opened at once, and zstd or Arrow's schema doubles the cost of each."""
    sink, compression = pa.BufferOutputStream(), "snappy" if small else "zstd"
    pq.write_table(table, sink, compression=compression, store_schema=not small, write_statistics=False)
    return sink.getvalue().to_pybytes()
