"""Results in other programs' formats."""

import csv
import shutil
import tempfile
import warnings
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from stepgrid._support import listing, reason, require_extra
from stepgrid.errors import ExistsError, InputError, StorageError
from stepgrid.results import (
    DIMENSIONS,
    Scalars,
    TensorBoardLogs,
    Tracker,
    cell_table,
    is_event_file,
    metric_names,
)
from stepgrid.suites import Run

FORMATS = {".csv": "csv", ".parquet": "parquet", ".nc": "netcdf", ".zarr": "zarr", "": "tensorboard"}


def export(data: Any, path: Path, form: str | None = None, *, overwrite: bool = False) -> None:
    """Write what `open_results`, `open_items` or `open_arrays` gave. `path` appears whole or not at all."""
    form = form or (FORMATS.get(path.suffix.lower()) if path.suffix else None)
    if form is None:
        raise InputError(f"The name {path} implies no format. Give --format: {listing(FORMATS.values())}.")
    is_dataset = isinstance(data, xr.Dataset)
    if not is_dataset and form not in ("csv", "parquet"):
        raise InputError("Item scores can be exported only as CSV or Parquet.")
    if is_dataset and "task" not in data.dims and form not in ("netcdf", "zarr"):
        raise InputError("Arrays can be exported only as NetCDF or Zarr. End the name in .nc or .zarr.")
    if path.exists() and not overwrite:
        raise ExistsError(f"{path} exists. Choose another name, or give --overwrite.")
    if path.is_dir() and not _is_an_export(path, form):
        raise ExistsError(
            f"{path} is a folder with other things in it, and is never replaced. Choose another name."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            draft = Path(folder, "draft")
            if form in ("csv", "parquet"):
                frames = [cell_table(data)] if is_dataset else (part.compute() for part in data.partitions)
                (_csv if form == "csv" else _parquet)(frames, draft)
            else:
                {"netcdf": _netcdf, "zarr": _zarr, "tensorboard": _tensorboard}[form](
                    _with_text_loaded(data), draft
                )
            if path.exists():
                shutil.move(path, Path(folder, "replaced"))
            draft.replace(path)
    except (OSError, UnicodeError) as error:
        raise StorageError(f"Cannot write {path}. {reason(error)}") from error


def _with_text_loaded(dataset: xr.Dataset) -> xr.Dataset:
    """xarray has to see text before it can choose how to write it."""
    return dataset.assign(
        {name: values.compute() for name, values in dataset.items() if values.dtype.hasobject}
    )


def _is_an_export(folder: Path, form: str) -> bool:
    if form == "zarr":
        return (folder / "zarr.json").exists() or not any(folder.iterdir())
    return all(p.is_dir() or is_event_file(p) for p in folder.rglob("*"))


def _as_text(value: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula. A leading apostrophe makes it text."""
    if isinstance(value, list | np.ndarray):
        return str(np.asarray(value).tolist())
    risky = isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def _csv(frames: Any, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            texts = {
                n: frame[n].astype(object).map(_as_text) for n in frame if frame[n].dtype.kind not in "fiub"
            }
            # Quoted, or a semicolon in a text could start a new cell where that is the delimiter.
            frame.assign(**texts).rename(columns=_as_text).to_csv(
                file, index=False, header=not number, quoting=csv.QUOTE_NONNUMERIC
            )


def _parquet(frames: Any, path: Path) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata() for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _netcdf(dataset: xr.Dataset, path: Path) -> None:
    require_extra("Writing NetCDF", "h5netcdf", "h5py", extra="netcdf")
    dataset.to_netcdf(path, engine="h5netcdf")


def _zarr(dataset: xr.Dataset, path: Path) -> None:
    require_extra("Writing Zarr", "zarr", extra="zarr")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        dataset.to_zarr(path)


def _tensorboard(dataset: xr.Dataset, path: Path) -> None:
    path.mkdir()
    send(dataset, TensorBoardLogs(path))


def send(dataset: xr.Dataset, tracker: Tracker) -> int:
    """Give a tracker every value of a Dataset. Returns how many were new to it."""
    runs: dict[Run, Scalars] = defaultdict(lambda: defaultdict(dict))
    values = cell_table(dataset).set_index(DIMENSIONS)[metric_names(dataset)]
    for metric, column in values.items():
        for (family, size, seed, step, task), value in column.dropna().items():
            runs[family, size, int(seed)][f"{task}/{metric}"][int(step)] = value
    with closing(tracker):
        return sum(tracker.add(run, scalars) for run, scalars in runs.items())
