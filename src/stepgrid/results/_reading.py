"""Open a store as a Dataset."""

import os
from typing import Any

import xarray as xr

from stepgrid.results._dataset import build_dataset
from stepgrid.results._frames import current, join
from stepgrid.results._selection import select_cells
from stepgrid.results._store import Store
from stepgrid.results._warnings import warn_about_mixed_cells, warn_about_suspect_cells


def open_results(dir: str | os.PathLike[str], *, chunks: Any = None, **selectors: Any) -> xr.Dataset:
    """The Dataset of a results folder, even while a sweep is writing to it.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        chunks: As in xarray, such as `{"seed": 1}`. The variables are then Dask arrays, and the
            product of the five dimensions is never built whole.
        **selectors: Labels (`size="70m"`) or settings (`num_fewshot=5`), each one value or a list.
            A setting that is not the default and is not selected on is appended to the task's
            label, as in `arc_easy[limit=5]`.
    """
    store = Store(dir, must_exist=True)
    pending = store.announced()
    stored = store.records(without=["source", "file", "item_columns", "n_samples", "arrays"])
    cells = select_cells(join([current(stored), pending]), selectors, store.folder.name)
    warn_about_mixed_cells(cells)
    warn_about_suspect_cells(cells)
    order = {name: sorted(cells[name].unique()) for name in ("family", "task")}
    return build_dataset(cells, chunks=chunks, order=order)
