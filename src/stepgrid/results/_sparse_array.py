"""A few values scattered over a large array, most of which may never be built.

Unrelated suites share few sizes, seeds and steps, so their Dataset is nearly all gaps.
"""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing


class SparseArray(BackendArray):
    def __init__(
        self, shape: tuple[int, ...], places: np.ndarray, rows: np.ndarray, values: np.ndarray, fill: Any
    ) -> None:
        """`places` is [dimension, row], and is shared among arrays. `values` are those of `rows`."""
        self.shape, self.dtype = shape, values.dtype
        self._places, self._rows, self._values, self._fill = places, rows, values, fill

    def whole(self) -> np.ndarray:
        return self._part([slice(None)] * len(self.shape))

    def on_demand(self) -> Any:
        """What xarray makes of an array in a file: it is read on first use, and only as far as selected."""
        lazy: Any = indexing.LazilyIndexedArray(self)
        return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))

    def in_chunks(self, chunks: Any) -> Any:
        import dask.array

        return dask.array.map_blocks(
            lambda block_info: self._part([slice(*bounds) for bounds in block_info[None]["array-location"]]),
            name=f"stepgrid-results-{uuid.uuid4().hex}",
            chunks=chunks,
            meta=np.empty((0,) * len(self.shape), dtype=self.dtype),
        )

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._part)

    def __deepcopy__(self, memo: object) -> "SparseArray":
        return self  # It never changes.

    def _part(self, key: Sequence[Any]) -> np.ndarray:
        """Each dimension has a number, a slice, or numbers in rising order."""
        wanted = [np.arange(length)[selector] for length, selector in zip(self.shape, key, strict=True)]
        distinct = [np.unique(indices) for indices in wanted]
        inside = np.arange(len(self._rows))  # The values that fall within the part.
        for axis, indices in enumerate(distinct):
            if len(indices) < self.shape[axis]:
                inside = inside[np.isin(self._places[axis, self._rows[inside]], indices, kind="table")]
        places = self._places[:, self._rows[inside]]
        array = np.empty(list(map(len, distinct)), dtype=self.dtype)
        array.fill(self._fill)  # Unlike np.full, this shares one string among all cells.
        array[tuple(map(np.searchsorted, distinct, places))] = self._values[inside]
        for axis, indices in enumerate(map(np.ravel, wanted)):
            if not np.array_equal(distinct[axis], indices):  # An index is repeated.
                array = array.take(np.searchsorted(distinct[axis], indices), axis)
        return array.reshape([len(indices) for indices in wanted if np.ndim(indices)])
