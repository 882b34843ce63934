"""Open a store as a Dataset."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import in_family_order
from stepgrid.results._dataset import build_dataset
from stepgrid.results._mixing import warn_about_mixed_cells, warn_about_mixed_runs
from stepgrid.results._selection import select_cells
from stepgrid.results._standing import standing
from stepgrid.results._store import Store
from stepgrid.results._warnings import warn_about_suspect_cells

SELDOM_READ = ["harness", "host", "device", "seconds", "samples_file", "n_samples"]


def open_results(dir: str | os.PathLike[str], *, chunks: Any = None, **selectors: Any) -> xr.Dataset:
    """The Dataset of a results folder, even while a sweep is writing to it.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        chunks: As in xarray, such as `{"seed": 1}`. The variables are then Dask arrays, and the
            product of the five dimensions is never built whole.
        **selectors: Labels (`size="70m"`), hyperparameters (`lr=3e-4`), `tokens="1e9..2e10"` or
            settings (`num_fewshot=5`), each one value or a list. A setting that is not the default
            and is not selected on is appended to the task's label, as in `arc_easy[limit=5]`.
            `step="last"` is each run's own last step.
    """
    unused = [*SELDOM_READ, "file", "stored_as", "item_columns", "arrays"]
    store = Store(dir, must_exist=True)
    cells = shown_cells(store, selectors, without=unused)
    warn_about_suspect_cells(cells)
    order = {"family": in_family_order(cells["family"].unique()), "task": sorted(cells["task"].unique())}
    return build_dataset(cells, chunks=chunks, order=order, store=store)


def shown_cells(
    store: Store, selectors: Mapping[str, Any], *, without: Collection[str] = (), with_members: bool = False
) -> pd.DataFrame:
    """The record that stands for each selected cell, under the label that it is shown with."""
    records = store.records(without=without)
    cells = select_cells(standing(records), selectors, store.folder.name, with_members=with_members)
    warn_about_mixed_cells(cells)
    warn_about_mixed_runs(cells, records)
    return cells
