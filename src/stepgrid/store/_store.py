"""The store: an ever-growing list of records, in immutable files. docs/store.md gives the format."""

import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid._support import logger, reason
from stepgrid.errors import StorageError
from stepgrid.results import (
    RUN,
    SCHEMA,
    CellResult,
    Storage,
    are_among,
    describe_columns,
    from_frame,
    from_table,
    to_frame,
    to_parquet,
    to_table,
)
from stepgrid.store._current_records import is_superseded
from stepgrid.store._edits import Abandonment, Edits, Rename, write_drop, write_edit
from stepgrid.store._files import FORMAT_FILE, ROOT, StoreFiles, checksum_in, new_stem, run_folder
from stepgrid.store._item_text import ItemTexts
from stepgrid.store._outputs import Outputs
from stepgrid.store._record_files import RecordReader, write_pack
from stepgrid.store.migrations import pending_in_format_1, read_format_1_sweep, without_source
from stepgrid.suites import Run

# Runs are packed once they have this many files of records beyond a pack each. A reader takes about half a
# millisecond for each file.
MOST_LOOSE_FILES = 64


class Store:
    """One call's use of a store. All that it writes bears the call's number."""

    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        """Opening a store writes nothing."""
        self.files = StoreFiles(location, must_exist=must_exist)
        self.folder, self.outputs = self.files.folder, Outputs(self.files)
        self._last_time = 0

    def records(self, runs: Collection[Run] | None = None, *, without: Collection[str] = ()) -> pd.DataFrame:
        """Every record of these runs or of all, as edited. Each column that is left out saves time."""
        columns = [name for name in SCHEMA.names if name not in without]
        folders = None if runs is None else self.folders_of(runs)
        tables = [RecordReader(self.files, folders, columns).read(), self._announced_in_format_1(columns)]
        edits = Edits(self.files)  # They are read last, since a drop is written before any file is removed.
        records = edits.apply(to_frame(tables))
        if runs is not None and len(records):
            records = records[are_among(records, runs, RUN)]
        times = [np.max(records["time"].to_numpy(), initial=0), *(edit.time for edit in edits.changes)]
        self._last_time = int(max(self._last_time, np.max(records["writer"].to_numpy(), initial=0), *times))
        self.files.warn_about_faults()
        return records.reset_index(drop=True)

    def load(self, records: pd.DataFrame, *, samples: bool = False) -> list[CellResult]:
        """Some rows of `records()` as cell results, without their items and arrays."""
        cells = from_table(from_frame(records))
        lines: dict[str, pd.Series] = {}
        for number, row in enumerate(records.itertuples() if samples else ()):
            if row.n_samples > 0:
                with suppress(StorageError):  # The cell has been dropped since it was read.
                    if (name := row.samples_file) not in lines:
                        stored = self.outputs.table("samples", name).to_pandas()
                        lines[name] = stored.groupby("task")["sample"].agg(list)
                    cells[number] = replace(cells[number], samples=lines[name][row.stored_as])
        return cells

    def calls(self) -> dict[int, dict[str, Any]]:
        """What `record_call` was told, by the call's number."""
        paths = filter(checksum_in, self.files.paths("sweeps"))
        calls = self.files.read_once_each(paths, json.loads).values()
        return {call["number"]: without_source(call) for call in calls}

    @cached_property
    def number(self) -> int:
        """When this call first wrote, which tells it from all others."""
        return self.next_time()

    def next_time(self) -> int:
        """Later than all that has been read, even from a writer whose clock runs ahead."""
        self._last_time = max(time.time_ns(), self._last_time + 1)
        return self._last_time

    def record_call(self, description: Mapping[str, Any]) -> None:
        """One that has a `number` is another call's, which is being copied."""
        call = description if "number" in description else {"number": self.number, **description}
        self.files.write(f"sweeps/{call['number']}", ".json", json.dumps(call, indent=1).encode())

    def erase_source(self) -> None:
        """Write again the calls in which format 2 kept users' code."""
        paths = filter(checksum_in, self.files.paths("sweeps"))
        for path, call in self.files.read_once_each(paths, json.loads).items():
            if call.get("source"):
                self.record_call(without_source(call))
                self.files.remove(path)

    def add(self, cells: Sequence[CellResult]) -> None:
        """Store results of one checkpoint. Their records go last, so that all they refer to exists."""
        checkpoint, number = cells[0].checkpoint, self.number
        stem = new_stem(run_folder(checkpoint[:3]), checkpoint.step)
        items, samples = self.outputs.write_items(stem, cells), self.outputs.write_samples(stem, cells)
        arrays = [self.outputs.write_arrays(f"{stem}-{at}", cell) for at, cell in enumerate(cells)]
        shared = Storage(items, samples, time=self.next_time(), sweep=number, writer=number, order=number)
        storage = [
            replace(
                shared,
                stored_as=cell.task.label,
                id=secrets.randbits(64),
                item_columns="" if cell.items is None else describe_columns(cell.items),
                n_samples=None if cell.samples is None else len(cell.samples),
                arrays=described,
            )
            for cell, described in zip(cells, arrays, strict=True)
        ]
        self.files.write(f"records/{stem}", ".parquet", to_parquet(to_table(cells, storage), small=True))

    def add_metrics(self, cells: Sequence[CellResult]) -> None:
        """Store results of any number of checkpoints, which have no items, samples or arrays."""
        number, records = self.number, to_frame([to_table(cells)])
        self.adopt(
            records.assign(time=self.next_time(), sweep=number, order=number, stored_as=records["task"])
        )

    def add_item_text(self, contents: Mapping[tuple[str, str], bytes], *, if_missing: bool = False) -> None:
        """By each task's key and label. Only what is new is written, or only what is missing altogether."""
        texts = ItemTexts(self.files)
        try:
            for (key, label), content in contents.items():
                if not (if_missing and texts.path_of(key, label)):
                    texts.write(key, label, content, time.time_ns())
        except StorageError as error:  # Results can still be read from a store that cannot be written to.
            logger.info("The items' text was not stored. %s", reason(error))

    def announce(self, pending: pd.DataFrame, restated: pd.DataFrame) -> None:
        """Say what this call is about to compute, and which stored results are to stand again."""
        number = self.number
        tables = [
            from_frame(records.assign(order=number, time=self.next_time(), abandoned=0))
            for records in (restated, pending.assign(sweep=number, stored_as=pending["task"]))
        ]
        self.adopt(to_frame(tables))

    def adopt(self, records: pd.DataFrame) -> None:
        """Write records as this call's, with new ids. Those of each run appear all at once."""
        ids = np.frombuffer(secrets.token_bytes(8 * len(records)), np.uint64)
        adopted = records.assign(id=ids, writer=self.number)
        for (family, size, seed), of_run in adopted.groupby(RUN, observed=True):
            write_pack(self.files, run_folder((family, size, int(seed))), from_frame(of_run))

    def drop(self, records: pd.DataFrame) -> None:
        write_drop(self.files, self.next_time(), records["id"])

    def rename(self, rename: Rename) -> None:
        write_edit(self.files, replace(rename, time=self.next_time()))

    def abandon(self, run: Run, steps: Sequence[int]) -> None:
        write_edit(self.files, Abandonment(self.next_time(), *run, list(steps)))

    def tidy(self, runs: Collection[Run]) -> None:
        """Mend the faults that reading has met, and pack these runs if they have many files."""
        try:
            self.files.mend()
            counts = self.count_record_files(self.folders_of(runs))
            if sum(count - 1 for count in counts.values()) > MOST_LOOSE_FILES:
                self.pack([folder for folder, count in counts.items() if count > 1])
        except StorageError as error:  # Results can still be read from a store that cannot be written to.
            logger.info("The store was left as it is. %s", reason(error))

    def folders_of(self, runs: Collection[Run]) -> set[str]:
        """Records stay in the folder of the labels that they were written under."""
        return set(map(run_folder, Edits(self.files).earlier_names_of(runs)))

    def count_record_files(self, folders: Collection[str] | None = None) -> Counter[str]:
        """By the run's folder. A pack's two copies count as one."""
        found = (path.split("/")[1] for path in self.files.paths("records") if "-copy." not in path)
        return Counter(folder for folder in found if folders is None or folder in folders)

    def pack(self, folders: Collection[str]) -> None:
        """Put each folder's records into one file, without those that are dropped or no longer matter."""
        edits = Edits(self.files)
        for folder in folders:
            reader = RecordReader(self.files, [folder], SCHEMA.names)
            records = to_frame([reader.read()])
            edited = edits.apply(records)
            kept = records.loc[edited.index[~is_superseded(edited)]]
            is_one_pack = len(set(map(checksum_in, reader.whole_paths))) == 1 and len(reader.whole_paths) == 2
            if is_one_pack and len(kept) == len(records) and checksum_in(reader.whole_paths[0]):
                continue
            if len(kept):
                write_pack(self.files, folder, from_frame(kept))
            for path in reader.whole_paths:
                self.files.remove(path)

    def _announced_in_format_1(self, columns: Sequence[str]) -> pa.Table:
        """Every other file in `sweeps/` is checked on the way, and every stray in the store is noticed."""
        sweeps = []
        for path in (path for path in self.files.paths() if path.startswith("sweeps/")):
            with suppress(FileNotFoundError):  # Another call has just set it aside.
                if checksum_in(path):
                    self.files.read(path, len)
                elif sweep := self.files.read(path, partial(read_format_1_sweep, path)):
                    sweeps.append(sweep)
        return pending_in_format_1(sweeps, columns)


def stores_under(folder: Path) -> list[Path]:
    return sorted(found.parents[1] for found in folder.glob(f"**/{ROOT}/{FORMAT_FILE}"))


def is_store(folder: Path) -> bool:
    return (folder / ROOT / FORMAT_FILE).is_file()
