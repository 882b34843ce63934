"""Reading the files of records while others write and pack them, and packing them.

No lock is needed. A pack is written before the files that it replaces are removed, and only files that
were read into it are removed. A record that is met twice meanwhile is known by its `id`.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

import pandas as pd
import pyarrow as pa

from stepgrid.results import SCHEMA, from_parquet, to_parquet
from stepgrid.store._files import StoreFiles, checksum_in, new_stem
from stepgrid.store.migrations import from_unchecked_parquet, upgraded

_ALWAYS_READ = ["task", "file", "time"]  # Format 1's records are known by these.


class RecordReader:
    """One reading of the records in some runs' folders, or in all."""

    def __init__(self, files: StoreFiles, folders: Collection[str] | None, columns: Sequence[str]) -> None:
        self._files, self._folders, self._columns = files, folders, columns
        self._columns_read = list(dict.fromkeys([*columns, *_ALWAYS_READ]))
        self._checksums_read: set[str] = set()
        self._has_missed_a_file = False
        self.whole_paths: list[str] = []

    def read(self) -> pa.Table:
        """Files may be packed between listing and reading, so it lists until none has gone meanwhile."""
        tables = [upgraded(SCHEMA.empty_table(), self._columns)]
        tried: set[str] = set()
        earlier = None
        threads, size = (min(4, pa.cpu_count()), 128) if self._files.folder.is_local else (32, 8)
        with ThreadPoolExecutor(threads) as pool:
            while True:
                listed, self._has_missed_a_file = self._list(), False
                new = sorted(listed - tried)
                tried |= listed
                for batch in pool.map(
                    self._read_batch, (new[i : i + size] for i in range(0, len(new), size))
                ):
                    tables += batch
                if earlier is not None and earlier <= listed and not self._has_missed_a_file:
                    return _each_once(pa.concat_tables(tables))
                earlier = listed

    def _list(self) -> set[str]:
        folders = ["records"] if self._folders is None else [f"records/{name}" for name in self._folders]
        return {path for folder in folders for path in self._files.paths(folder)}

    def _read_batch(self, paths: Sequence[str]) -> list[pa.Table]:
        tables = [table for path in paths if (table := self._read_file(path))]
        return [
            upgraded(pa.concat_tables(alike).combine_chunks(), self._columns)
            for _, alike in groupby(tables, lambda table: table.schema)
        ]

    def _read_file(self, path: str) -> pa.Table | None:
        checksum = checksum_in(path)
        parse: Callable[[bytes], pa.Table] = partial(from_parquet, columns=self._columns_read)
        if checksum is None:
            parse = partial(from_unchecked_parquet, columns=self._columns_read)
        elif checksum in self._checksums_read:  # A pack's second copy is only checked.
            parse = _nothing
        try:
            table = self._files.read(path, parse)
        except FileNotFoundError:
            self._has_missed_a_file = True
            return None
        if table is not None:
            self.whole_paths.append(path)
            self._checksums_read.add(checksum or path)
        return table


def write_pack(files: StoreFiles, folder: str, records: pa.Table) -> None:
    """A pack holds results of checkpoints that may be long gone, so it is written twice."""
    files.write(f"records/{new_stem(folder, 'pack')}", ".parquet", to_parquet(records), twice=True)


def _nothing(_: bytes) -> pa.Table:
    return pa.table({})


def _each_once(records: pa.Table) -> pa.Table:
    is_repeat = pd.Index(records["id"].to_numpy()).duplicated()
    return records.filter(~is_repeat) if is_repeat.any() else records
