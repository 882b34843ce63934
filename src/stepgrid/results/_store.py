"""The store: immutable files, a few for each checkpoint. docs/results.md gives the format."""

import json
import os
import time
import uuid
import zipfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stepgrid._support import digest, listing, reason, warn
from stepgrid.errors import InputError, NotFoundError, StorageError
from stepgrid.results._announcements import AnnouncedCheckpoint, announcement, pending_cells
from stepgrid.results._array_files import StoredArray, encode_arrays, stored_arrays
from stepgrid.results._cells import CellResult, CheckpointLabels, TaskInfo
from stepgrid.results._codec import SCHEMA, Storage, from_table, to_table, upgraded
from stepgrid.results._folder import Folder
from stepgrid.results._frames import to_frame
from stepgrid.results._item_tables import describe_columns, stack
from stepgrid.results._names import CHECKPOINT, RUN
from stepgrid.suites import Run

FORMAT = 2
ROOT = "_store"

_FORMAT_FILE = f"{ROOT}/format.json"
_NOT_IN_FRAMES = ("harness", "host", "device", "seconds")


class Store:
    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        """Opening a store writes nothing."""
        self.folder = Folder(location)
        self._last_time = 0
        self._format = self._read_format() if self.folder.exists(_FORMAT_FILE) else None
        if must_exist and self._format is None:
            raise NotFoundError(
                f"{self.folder.name} holds no stepgrid results. "
                "Give the folder that was the output of `evaluate` or `stepgrid run`."
            )

    def _read_format(self) -> int:
        name = self.folder.name
        try:
            found = int(json.loads(self.folder.read(_FORMAT_FILE))["format"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name}/{_FORMAT_FILE} is damaged. Restore it from a copy.") from None
        if found > FORMAT:
            raise InputError(
                f"{name} is in format {found}, from a newer stepgrid; this one reads formats up to "
                f"{FORMAT}. Upgrade stepgrid. Nothing was changed."
            )
        return found

    def announce(self, checkpoints: Sequence[AnnouncedCheckpoint], tasks: Sequence[TaskInfo]) -> None:
        """Say what a sweep is about to compute."""
        content = announcement(checkpoints, tasks)
        self._write(f"sweeps/{digest(content)}.json", json.dumps(content).encode())

    def add(self, cells: Sequence[CellResult]) -> None:
        """Store results of one checkpoint. Their records go last, so that all they refer to exists."""
        stem = _new_stem(cells[0].checkpoint)
        name, now = f"{stem}.parquet", self._next_time()
        self._write_items(name, cells)
        self._write_samples(name, cells)
        storage = [
            Storage(
                file=name,
                time=now,
                item_columns="" if cell.items is None else describe_columns(cell.items),
                n_samples=None if cell.samples is None else len(cell.samples),
                arrays=self._write_arrays(f"{stem}-{number}.npz", cell),
            )
            for number, cell in enumerate(cells)
        ]
        self._write(f"records/{name}", _parquet(to_table(cells, storage), small=True))

    def amend_counts(self, rows: pd.DataFrame) -> None:
        """Store some rows of `records()` again, with the `params` and `tokens` that they now hold."""
        for name, own in rows.groupby("file", observed=True):
            table, first = self._records_in(name, own["task"]), own.iloc[0]
            changes = {"params": first["params"], "tokens": first["tokens"], "time": self._next_time()}
            for column, value in changes.items():
                values = pa.array([value] * len(table), SCHEMA.field(column).type, from_pandas=True)
                table = table.set_column(table.schema.get_field_index(column), column, values)
            stem = _new_stem(CheckpointLabels(*own[CHECKPOINT].astype(object).iloc[0]))
            self._write(f"records/{stem}.parquet", _parquet(table, small=True))

    def records(self, runs: Collection[Run] | None = None, *, without: Collection[str] = ()) -> pd.DataFrame:
        """Every record ever stored, of these runs or of all. Each column left out saves time."""
        names = self.files("records", runs)
        schema = pa.schema(column for column in SCHEMA if column.name not in {*_NOT_IN_FRAMES, *without})
        columns, damaged = schema.names, []

        def read(batch: list[str]) -> pa.Table:
            tables = []
            for name in batch:
                try:
                    tables.append(upgraded(self.table("records", name, columns), columns))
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

    def announced(self) -> pd.DataFrame:
        """A pending row for every cell that some sweep set out to compute."""
        files = (self.folder.read(f"{ROOT}/sweeps/{name}") for name in self.files("sweeps"))
        return pending_cells(map(json.loads, files))

    def load(self, rows: pd.DataFrame, *, samples: bool = False) -> list[CellResult]:
        """The cell results for some rows of `records()`, without their items and arrays."""
        cells = []
        for name, own in rows.groupby("file", observed=True):
            found = from_table(self._records_in(name, own["task"]))
            if samples and (own["n_samples"] > 0).any():
                lines = self.table("samples", name).to_pandas().groupby("task")["sample"].agg(list)
                found = [replace(cell, samples=lines.get(cell.task.label, [])) for cell in found]
            cells += found
        return cells

    def has_outputs(self, rows: pd.DataFrame, *, items: bool, samples: bool) -> pd.Series:
        """Whether each row of `records()` has its arrays on disk, and its items and samples if wanted."""
        runs = set(rows[RUN].drop_duplicates().itertuples(index=False, name=None))
        whole = pd.Series(True, rows.index)
        if items:
            exists = rows["file"].isin(self.files("items", runs))
            whole &= (rows["item_columns"] == "{}") | ((rows["item_columns"] != "") & exists)
        if samples:
            exists = rows["file"].isin(self.files("samples", runs))
            whole &= (rows["n_samples"] == 0) | ((rows["n_samples"] > 0) & exists)
        if described := set(rows["arrays"].unique()) - {""}:
            files = set(self.files("arrays", runs))
            lost = [
                text for text in described if any(a.file not in files for a in stored_arrays(text).values())
            ]
            whole &= ~rows["arrays"].isin(lost)
        return whole

    def files(self, kind: str, runs: Iterable[Run] | None = None) -> list[str]:
        if runs is None:
            return self.folder.files(f"{ROOT}/{kind}")
        folders = map(_run_folder, runs)
        return [f"{at}/{name}" for at in folders for name in self.folder.files(f"{ROOT}/{kind}/{at}")]

    def table(self, kind: str, name: str, columns: list[str] | None = None) -> pa.Table:
        """A Parquet file, or those of `columns` that it has."""
        file = pq.ParquetFile(pa.BufferReader(self.folder.read(f"{ROOT}/{kind}/{name}")), pre_buffer=False)
        return file.read(columns, use_threads=False)

    def array(self, stored: StoredArray) -> np.ndarray:
        name = f"{ROOT}/arrays/{stored.file}"
        try:
            with self.folder.open(name) as file:
                return stored.read(file)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise StorageError(
                f"{self.folder.name}/{name} is missing or damaged ({reason(error)}). "
                "Delete what is left of it and run the sweep again, which computes only that cell."
            ) from None

    def _records_in(self, name: str, tasks: Iterable[str]) -> pa.Table:
        table = upgraded(self.table("records", name), SCHEMA.names)
        return table.filter(pc.is_in(table["task"], pa.array(list(tasks))))

    def _next_time(self) -> int:
        """Later than every record that has been read, even one from a writer whose clock runs ahead."""
        self._last_time = max(time.time_ns(), self._last_time + 1)
        return self._last_time

    def _write_items(self, name: str, cells: Sequence[CellResult]) -> None:
        if tables := {cell.task.label: cell.items for cell in cells if cell.items}:
            self._write(f"items/{name}", _parquet(stack(tables)))

    def _write_samples(self, name: str, cells: Sequence[CellResult]) -> None:
        if rows := [
            {"task": cell.task.label, "sample": line} for cell in cells for line in cell.samples or ()
        ]:
            self._write(f"samples/{name}", _parquet(pa.Table.from_pylist(rows)))

    def _write_arrays(self, name: str, cell: CellResult) -> str:
        """Returns what the cell's record is to say of them."""
        if cell.arrays is None:
            return ""
        content, description = encode_arrays(cell.arrays, name)
        self._write(f"arrays/{name}", content)
        return description

    def _write(self, name: str, data: bytes) -> None:
        # Format 1's files are valid in format 2, so raising the number is the whole migration.
        if self._format != FORMAT:
            self.folder.write(_FORMAT_FILE, json.dumps({"format": FORMAT}).encode(), durable=True)
            self._format = FORMAT
        self.folder.write(f"{ROOT}/{name}", data, durable=True)


def is_store(folder: Path) -> bool:
    return (folder / _FORMAT_FILE).is_file()


def _run_folder(run: Run) -> str:
    return digest(*run)[:16]  # Labels are users' text, and would make unsafe names.


def _new_stem(checkpoint: CheckpointLabels) -> str:
    return f"{_run_folder(checkpoint[:3])}/{checkpoint.step}-{uuid.uuid4().hex[:16]}"


def _parquet(table: pa.Table, *, small: bool = False) -> bytes:
    """Thousands of small files are opened at once, and zstd or Arrow's schema doubles the cost of each."""
    sink, compression = pa.BufferOutputStream(), "snappy" if small else "zstd"
    pq.write_table(table, sink, compression=compression, store_schema=not small, write_statistics=False)
    return sink.getvalue().to_pybytes()
