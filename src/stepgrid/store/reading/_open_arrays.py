"""Open the arrays of one task as a Dask-backed Dataset."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from stepgrid._support import listing, warn
from stepgrid.errors import InputError, NotFoundError, StorageError
from stepgrid.labels import in_family_order
from stepgrid.results import (
    CHECKPOINT,
    StoredArray,
    build_dataset,
    replaced,
    stored_arrays,
    warn_about_suspect_cells,
)
from stepgrid.store._current_records import current_records
from stepgrid.store._store import Store
from stepgrid.store.reading._open_results import SELDOM_READ, selected, with_warnings

Place = tuple[int, ...]  # A checkpoint's position along family, size, seed and step.
CellArrays = Mapping[str, StoredArray]


def open_arrays(dir: str | os.PathLike[str], task: str, **selectors: Any) -> xr.Dataset:
    """The arrays that one task returned, over `family`, `size`, `seed`, `step` and their own dimensions.

    Values are read only when they are needed, with a Dask chunk for each checkpoint. Where models
    differ in shape, or a cell has no result, they are padded with NaN, which turns whole numbers
    into floats.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        task: The task's label.
        **selectors: Labels or settings, as in `open_results`.
    """
    store = Store(dir, must_exist=True)
    return _dataset_of(store, _cells_of_task(store, task, selectors))


def arrays_by_task(dir: str | os.PathLike[str], **selectors: Any) -> dict[str, xr.Dataset]:
    """`open_arrays` of each selected task that has any, by its label with its settings."""
    store, found = Store(dir, must_exist=True), {}
    cells = selected(store.records(without=SELDOM_READ), selectors, store)
    cells = cells[(cells["arrays"] != "") & store.outputs.are_whole("arrays", cells)]
    store.files.warn_about_faults()
    for task, of_task in cells.groupby("task", observed=True):
        try:
            found[str(task)] = _dataset_of(store, of_task)
        except InputError as error:
            warn(f"The arrays of {task} are left out. {error}")
    return found


def _dataset_of(store: Store, cells: pd.DataFrame) -> xr.Dataset:
    coords = _checkpoint_coordinates(cells)
    by_place = {
        tuple(coords.indexes[name].get_loc(getattr(row, name)) for name in CHECKPOINT): stored_arrays(
            row.arrays
        )
        for row in cells.itertuples()
        if row.arrays
    }
    dims = dict.fromkeys(
        dim for arrays in by_place.values() for array in arrays.values() for dim in array.dims
    )
    axes = {dim: _Axis(store, dim, by_place) for dim in dims}
    examples = {
        name: array for arrays in by_place.values() for name, array in arrays.items() if name not in axes
    }
    grid_shape = tuple(coords.sizes[name] for name in CHECKPOINT)
    variables = {name: _LazyVariable(store, name, by_place, axes).spread(grid_shape) for name in examples}
    clashes = {
        name: f"family_{name}"
        for name in coords
        if name in (*axes, *variables) and coords[name].dims == ("family",)
    }
    dataset = xr.Dataset(
        variables, coords.to_dataset().rename(clashes).coords, {"task": cells["task"].iloc[0]}
    )
    dataset = dataset.assign_coords({dim: axis.labels for dim, axis in axes.items()})
    return dataset.set_coords([name for name, array in examples.items() if array.is_coordinate])


def _cells_of_task(store: Store, task: str, selectors: Mapping[str, Any]) -> pd.DataFrame:
    records = store.records(without=SELDOM_READ)
    cells = selected(records, {**selectors, "task": task}, store)
    labels = cells["task"].unique().tolist()
    if isinstance(task, str) and task in labels:  # The plain label means the default settings.
        cells = cells[cells["task"] == task]
    elif len(labels) > 1:
        raise InputError(
            f"Arrays are opened one task at a time, and {task!r} could be {listing(labels)}. Name one."
        )
    is_lost = ~store.outputs.are_whole("arrays", cells)
    cells = cells.assign(arrays=replaced(cells["arrays"], is_lost, ""))
    store.files.warn_about_faults()
    if is_lost.any() and not (cells["arrays"] != "").any():
        raise StorageError(f"The arrays of {task} are missing or damaged. Run the sweep again.")
    if not (cells["arrays"] != "").any():
        others = current_records(records).query("arrays != ''")["task"].unique()
        raise NotFoundError(
            f"{store.folder.name} has no arrays of {task} for this selection. "
            + (
                f"These tasks have arrays: {listing(others)}."
                if len(others)
                else "No task there has returned any."
            )
        )
    warn_about_suspect_cells(cells)
    return with_warnings(cells, records, store)


def _checkpoint_coordinates(cells: pd.DataFrame) -> xr.Coordinates:
    """As in `open_results`, so that the two Datasets line up."""
    dataset = build_dataset(cells, order={"family": in_family_order(cells["family"].unique())})
    return dataset.isel(task=0).drop_vars(["task", "chance", "commit", "same_weights_as"]).coords


class _Axis:
    """One of the arrays' own dimensions: all its labels, and where each checkpoint's entries go among them.

    Entries with no labels are numbered from 0. A label may occur twice, as a token does in a text,
    so each entry is known by its label and by how often that has occurred before.
    """

    def __init__(self, store: Store, dim: str, by_place: Mapping[Place, CellArrays]) -> None:
        self._dim = dim
        entries = {}
        for arrays in by_place.values():
            kind = self._kind(arrays)
            if kind is not None and kind not in entries:
                labels = store.outputs.array(arrays[dim]) if dim in arrays else np.arange(kind[0])
                entries[kind] = _counted(labels.tolist())
        union = list(dict.fromkeys(entry for of_kind in entries.values() for entry in of_kind))
        if len(entries) > 1 and not any(isinstance(label, str) or nth for label, nth in union):
            union.sort()
        number_of = {entry: number for number, entry in enumerate(union)}
        self._positions = {
            kind: np.array([number_of[e] for e in of_kind], dtype=int) for kind, of_kind in entries.items()
        }
        is_text = any(isinstance(label, str) for label, _ in union)
        self.labels = np.array(
            [str(label) if is_text else label for label, _ in union], object if is_text else None
        )

    def positions(self, arrays: CellArrays) -> np.ndarray:
        kind = self._kind(arrays)
        assert kind is not None
        return self._positions[kind]

    def _kind(self, arrays: CellArrays) -> tuple[int, str] | None:
        """The length and the digest of a checkpoint's labels, or None if it lacks this dimension."""
        lengths = [
            array.shape[array.dims.index(self._dim)] for array in arrays.values() if self._dim in array.dims
        ]
        return (lengths[0], arrays[self._dim].digest if self._dim in arrays else "") if lengths else None


def _counted(labels: list[Any]) -> list[tuple[Any, int]]:
    seen: Counter[Any] = Counter()
    entries = []
    for label in labels:
        entries.append((label, seen[label]))
        seen[label] += 1
    return entries


class _LazyVariable:
    """One array across all checkpoints. Dask calls `read_block` for each checkpoint's chunk."""

    def __init__(
        self, store: Store, name: str, by_place: Mapping[Place, CellArrays], axes: Mapping[str, _Axis]
    ) -> None:
        self._store = store
        self._stored = {place: arrays[name] for place, arrays in by_place.items() if name in arrays}
        self._first = next(iter(self._stored.values()))
        dims = self._first.dims
        kinds = {(frozenset(a.dims), np.dtype(a.dtype).kind == "U") for a in self._stored.values()}
        if len(kinds) > 1:
            raise InputError(
                f"The array {name!r} has different dimensions at different checkpoints, or is text at only "
                "some. Select checkpoints that agree, or evaluate the whole grid again."
            )
        self._shape = tuple(len(axes[dim].labels) for dim in dims)
        self._positions = {
            place: [axes[dim].positions(by_place[place]) for dim in dims] for place in self._stored
        }

    def spread(self, grid_shape: tuple[int, ...]) -> xr.Variable:
        import dask.array

        dtype = self._common_dtype(grid_shape)
        data = dask.array.map_blocks(
            self.read_block,
            dtype,
            name=f"stepgrid-arrays-{tokenize(self._stored, self._positions, grid_shape, self._shape)}",
            chunks=(*((1,) * length for length in grid_shape), *((length,) for length in self._shape)),
            meta=np.empty((0,) * (len(grid_shape) + len(self._shape)), dtype),
        )
        return xr.Variable([*CHECKPOINT, *self._first.dims], data, self._first.attrs)

    def read_block(self, dtype: np.dtype, block_id: tuple[int, ...]) -> np.ndarray:
        place = block_id[: len(CHECKPOINT)]
        block = np.full(self._shape, {"O": "", "f": np.nan, "c": np.nan}.get(dtype.kind, 0), dtype)
        if stored := self._stored.get(place):
            values = self._store.outputs.array(stored).transpose(
                [stored.dims.index(dim) for dim in self._first.dims]
            )
            block[np.ix_(*self._positions[place])] = values
        return block.reshape((1,) * len(CHECKPOINT) + self._shape)

    def _common_dtype(self, grid_shape: tuple[int, ...]) -> np.dtype:
        dtype = np.result_type(*{array.dtype for array in self._stored.values()})
        if dtype.kind == "U":
            return np.dtype(object)
        is_full = sum(np.prod(array.shape) for array in self._stored.values()) == np.prod(
            grid_shape + self._shape
        )
        return dtype if is_full else np.result_type(dtype, np.float32)
