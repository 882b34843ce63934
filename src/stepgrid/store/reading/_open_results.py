"""Open a store as a Dataset, directly or through `xarray.open_dataset`."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from xarray.backends import BackendEntrypoint

from stepgrid._support import flag
from stepgrid.labels import in_family_order
from stepgrid.results import build_dataset, warn_about_suspect_cells
from stepgrid.store._current_records import current_records
from stepgrid.store._store import Store, is_store
from stepgrid.store.migrations import may_be_wrong, warn_about_doubts
from stepgrid.store.reading._consistency import warn_about_mixed_cells, warn_about_mixed_runs
from stepgrid.store.reading._references import (
    compared_with,
    warn_about_unlike_references,
    with_like_references,
)
from stepgrid.store.reading._selection import select_cells

SELDOM_READ = ["harness", "host", "seconds", "samples_file", "n_samples"]
_DECODING = ("decode_", "mask_and_scale", "concat_characters", "use_cftime")


def open_results(dir: str | os.PathLike[str], *, chunks: Any = None, **selectors: Any) -> xr.Dataset:
    """The Dataset of a results folder, even while a sweep is writing to it.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        chunks: As in xarray, such as `{"seed": 1}`. The variables are then Dask arrays, and the
            product of the five dimensions is never built whole.
        **selectors: Labels (`size="70m"`), hyperparameters (`lr=3e-4`), `tokens="1e9..2e10"` or
            settings (`num_fewshot=5`), each one value or a list. A setting that is not the default
            and is not selected on is appended to the task's label, as in `arc_easy[limit=5]`.
            Steps are selected as in a grid, and `step="last"` is each run's own last. `reference_step=0`
            picks what was compared with that step. `abandoned=True` adds the steps that a resumed run
            left behind.
    """
    unused = [*SELDOM_READ, "file", "item_columns", "arrays"]
    store = Store(dir, must_exist=True)
    cells = shown_cells(store, selectors, without=unused)
    warn_about_suspect_cells(cells)
    order = {"family": in_family_order(cells["family"].unique()), "task": sorted(cells["task"].unique())}
    return build_dataset(cells, chunks=chunks, order=order, source=store.folder.address)


def shown_cells(
    store: Store,
    selectors: Mapping[str, Any],
    *,
    without: Collection[str] = (),
    with_members: bool = False,
    records: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The record that stands for each selected cell, under the label that it is shown with."""
    records = store.records(without=without) if records is None else records
    return with_warnings(selected(records, selectors, store, with_members=with_members), records, store)


def selected(
    records: pd.DataFrame, selectors: Mapping[str, Any], store: Store, *, with_members: bool = False
) -> pd.DataFrame:
    selectors = dict(selectors)
    if flag("abandoned", selectors.pop("abandoned", False)):
        records = records.assign(abandoned=0)
    if (reference_step := selectors.pop("reference_step", None)) is None:
        cells = with_like_references(current_records(records), records)
    else:
        cells = compared_with(reference_step, current_records(records), records)
    return select_cells(cells, selectors, store.folder.name, with_members=with_members)


def with_warnings(cells: pd.DataFrame, records: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Warn of selected cells that are not what they seem, and add the column `may_be_wrong`."""
    cells = cells.assign(may_be_wrong=may_be_wrong(cells, records, store.calls))
    warn_about_doubts(cells)
    warn_about_unlike_references(cells)
    warn_about_mixed_cells(cells)
    warn_about_mixed_runs(cells, records)
    return cells


class StoreBackend(BackendEntrypoint):
    description = "Open a stepgrid results folder. Further keywords are the selectors of `open_results`."
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None, **selectors: Any
    ) -> xr.Dataset:
        # Values are stored as they are meant, so xarray's options for decoding them have nothing to do.
        selectors = {name: value for name, value in selectors.items() if not name.startswith(_DECODING)}
        return open_results(filename_or_obj, **selectors).drop_vars(drop_variables or [], errors="ignore")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str | os.PathLike) and is_store(Path(filename_or_obj).expanduser())
