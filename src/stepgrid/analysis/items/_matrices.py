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
    return dd.from_pandas(items, npartitions=1, sort=False) if isinstance(items, pd.DataFrame) else items


def matrices(items: Any, keys: list[str], across: str, value: str) -> Iterator[Matrix]:
    """One matrix of `value` for each combination of `keys`."""
    parts = as_dask(items, [*keys, across, "doc_id", value]).map_partitions(_measured, value).to_delayed()
    sizes: dict[Key, int] = defaultdict(int)
    holders = defaultdict(list)
    for number, counts in enumerate(dask.compute(*(dask.delayed(_count)(part, keys) for part in parts))):
        for key, count in counts.items():
            sizes[key] += count
            holders[key].append(number)
    if not sizes:
        raise InputError(f"No item has a value for {value!r}.")
    for batch in _batches(sizes):
        numbers = sorted({number for key in batch for number in holders[key]})
        wanted = dask.delayed(frozenset(batch), traverse=False)
        found = dask.compute(
            *(dask.delayed(_split)(parts[n], keys, [across, "doc_id", value], wanted) for n in numbers)
        )
        pieces = defaultdict(list)
        for by_key in found:
            for key, piece in by_key.items():
                pieces[key].append(piece)
        del found
        for key in batch:
            yield _matrix(key, pieces.pop(key))


def _batches(sizes: dict[Key, int]) -> Iterator[list[Key]]:
    """Groups that differ only in their last label, the task, stay side by side."""
    batch: list[Key] = []
    rows = 0
    for key in sorted(sizes):
        if batch and rows + sizes[key] > ROWS_AT_ONCE:
            yield batch
            batch, rows = [], 0
        batch.append(key)
        rows += sizes[key]
    yield batch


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


def _matrix(key: Key, pieces: list[np.ndarray]) -> Matrix:
    across, doc_ids, values = np.concatenate(pieces).T
    rows, across = pd.factorize(across.astype(np.int64), sort=True)
    columns, doc_ids = pd.factorize(doc_ids.astype(np.int64), sort=True)
    matrix = np.full((len(across), len(doc_ids)), np.nan)
    matrix[rows, columns] = values
    if np.count_nonzero(~np.isnan(matrix)) < len(values):
        raise InputError(f"Some item of {listing(key)} occurs twice at one checkpoint. Drop the duplicates.")
    return Matrix(key, across, doc_ids, matrix)
