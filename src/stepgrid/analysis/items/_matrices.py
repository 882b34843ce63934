"""Stream an item table as small dense matrices, with no shuffle.

A first pass counts the rows of each group in each partition. Groups are then gathered a bounded
number of rows at a time, from only those partitions that hold them. `open_items` has a partition
for each checkpoint, so each is read about once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from stepgrid._support import listing, nearest
from stepgrid.errors import InputError
from stepgrid.results import RUN

ROWS_AT_ONCE = 4_000_000
CURVE = [*RUN, "task"]

Key = tuple[Any, ...]
Columns = dict[str, np.ndarray]


class Matrix(NamedTuple):
    key: Key
    across: np.ndarray  # ascending
    doc_ids: np.ndarray
    values: np.ndarray  # [across, item], NaN where there is no row


def as_dask(items: Any, columns: Sequence[str]) -> Any:
    import dask.dataframe as dd

    if not isinstance(items, pd.DataFrame | dd.DataFrame):
        raise InputError(f"Expected the table from open_items, not a {type(items).__name__}.")
    if missing := [name for name in columns if name not in items.columns]:
        raise InputError(
            f"The items have no column {missing[0]!r}. {nearest(missing[0], list(items.columns))}"
        )
    items = items[list(dict.fromkeys(columns))]
    if isinstance(items, pd.DataFrame):
        return dd.from_pandas(items, npartitions=1 + len(items) // ROWS_AT_ONCE, sort=False)
    return items


class GroupedRows:
    """The rows that have a `value`, by their `keys`. A group is an array for each of `columns`."""

    def __init__(self, table: Any, keys: list[str], columns: list[str], value: str) -> None:
        self._parts, self._keys, self._columns = (
            table.map_partitions(_measured, value).to_delayed(),
            keys,
            columns,
        )
        self.sizes: dict[Key, int] = defaultdict(int)
        self._holders = defaultdict(list)
        for number, counts in enumerate(
            dask.compute(*(dask.delayed(_count)(part, keys) for part in self._parts))
        ):
            for key, count in counts.items():
                self.sizes[key] += count
                self._holders[key].append(number)

    def gather(self, requests: Sequence[Sequence[Key]]) -> Iterator[list[Columns]]:
        """The groups of each request in turn. Put those that share partitions side by side."""
        for batch in self._batches(requests):
            found = self._read(frozenset(key for request in batch for key in request))
            for request in batch:
                yield [found[key] for key in request]
            del found

    def _batches(self, requests: Sequence[Sequence[Key]]) -> Iterator[list[Sequence[Key]]]:
        batch: list[Sequence[Key]] = []
        rows = 0
        for request in requests:
            size = sum(self.sizes[key] for key in request)
            if batch and rows + size > ROWS_AT_ONCE:
                yield batch
                batch, rows = [], 0
            batch.append(request)
            rows += size
        yield batch

    def _read(self, keys: frozenset[Key]) -> dict[Key, Columns]:
        numbers = sorted({number for key in keys for number in self._holders[key]})
        wanted, split = dask.delayed(keys, traverse=False), dask.delayed(_split)
        pieces = defaultdict(list)
        for by_key in dask.compute(
            *(split(self._parts[n], self._keys, self._columns, wanted) for n in numbers)
        ):
            while by_key:
                key, piece = by_key.popitem()
                pieces[key].append(piece)
        return {key: dict(zip(self._columns, np.concatenate(pieces.pop(key)).T, strict=True)) for key in keys}


def matrices(items: Any, keys: list[str], across: str, value: str) -> Iterator[Matrix]:
    """One matrix of `value` for each combination of `keys`."""
    columns = [across, "doc_id", value]
    rows = GroupedRows(as_dask(items, [*keys, *columns]), keys, columns, value)
    if not rows.sizes:
        raise InputError(f"No item has a value for {value!r}.")
    in_order = sorted(rows.sizes)
    for key, [group] in zip(in_order, rows.gather([[key] for key in in_order]), strict=True):
        yield _matrix(key, *(group[name] for name in columns))


def _measured(part: pd.DataFrame, value: str) -> pd.DataFrame:
    return part.dropna(subset=value) if part[value].hasnans else part


def _groups(part: pd.DataFrame, keys: list[str]) -> Iterator[tuple[Key, np.ndarray]]:
    """Each key, and the numbers of its rows. Comparing neighbours is far cheaper than hashing text."""
    if part.empty:
        return
    changes = np.zeros(len(part) - 1, dtype=bool)
    for name in keys:
        changes |= np.asarray(part[name].array[1:] != part[name].array[:-1])
    starts = np.append(0, np.flatnonzero(changes) + 1)
    runs = part[keys].iloc[starts].groupby(keys, observed=True, sort=False)
    codes = np.repeat(runs.ngroup().to_numpy(), np.diff(starts, append=len(part)))  # Each row's group.
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    firsts = part[keys].iloc[[rows[0] for rows in groups]]
    yield from zip(firsts.itertuples(index=False, name=None), groups, strict=True)


def _count(part: pd.DataFrame, keys: list[str]) -> dict[Key, int]:
    return {key: len(rows) for key, rows in _groups(part, keys)}


def _split(
    part: pd.DataFrame, keys: list[str], columns: list[str], wanted: frozenset[Key]
) -> dict[Key, np.ndarray]:
    numbers = part[columns].to_numpy(dtype=float)
    return {key: numbers[rows] for key, rows in _groups(part, keys) if key in wanted}


def _matrix(key: Key, across: np.ndarray, doc_ids: np.ndarray, values: np.ndarray) -> Matrix:
    rows, across = pd.factorize(across.astype(np.int64), sort=True)
    columns, doc_ids = pd.factorize(doc_ids.astype(np.int64), sort=True)
    matrix = np.full((len(across), len(doc_ids)), np.nan)
    matrix[rows, columns] = values
    if np.count_nonzero(~np.isnan(matrix)) < len(values):
        raise InputError(f"Some item of {listing(key)} occurs twice at one checkpoint. Drop the duplicates.")
    return Matrix(key, across, doc_ids, matrix)
