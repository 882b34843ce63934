"""A Dataset from records in hand, or from a plain table of scores."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import listing, warn, whole_number
from stepgrid.errors import InputError
from stepgrid.results._cells import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.results._codec import from_record, to_table
from stepgrid.results._dataset import build_dataset
from stepgrid.results._frames import to_frame
from stepgrid.results._names import DIMENSIONS, IMPORTED, RESERVED, metric_name
from stepgrid.results._warnings import warn_about_suspect_cells

_KNOWN_COLUMNS = [*DIMENSIONS, "params", "tokens", "metric", "value"]
_DEFAULTS = {"family": "unknown", "size": "unknown", "seed": 0, "task": "unknown"}


def to_dataset(records: Iterable[Mapping[str, Any]] | pd.DataFrame) -> xr.Dataset:
    """The Dataset of some records, of a bag of them, which is computed, or of a table of scores.

    A table needs a column `step`, and may have `family`, `size`, `seed`, `task`, `params` and
    `tokens`. Every other numeric column is a metric; or the table has `metric` and `value` columns.
    """
    cells = (
        _cells_of_table(records) if isinstance(records, pd.DataFrame) else list(map(_cell_of_record, records))
    )
    if not cells:
        raise InputError("There are no records to make a Dataset of.")
    frame = to_frame([to_table(cells)])
    if len(twice := frame[frame.duplicated(DIMENSIONS)]):
        raise InputError(
            f"Two records claim the cell {listing(twice.iloc[0][DIMENSIONS])}. "
            "Drop one, or tell them apart by family, size, seed or task."
        )
    warn_about_suspect_cells(frame)
    return build_dataset(frame)


def _cell_of_record(record: Any) -> CellResult:
    if not isinstance(record, Mapping) or not {*DIMENSIONS, "status"} <= set(record):
        raise InputError(
            f"A record is a dict with {listing([*DIMENSIONS, 'status'])} and metrics, "
            f"not {record!r:.80}. `to_bag` gives such records; for a CSV file, "
            "pass pandas.read_csv(path)."
        )
    return from_record(record)


def _cells_of_table(table: pd.DataFrame) -> list[CellResult]:
    table = _with_all_labels(_with_plain_columns(table))
    if {"metric", "value"} <= set(table):
        table = _with_a_column_per_metric(table)
    metrics = _metric_columns(table)
    return [_cell_of_row(row, metrics) for row in table.to_dict("records")]


def _with_plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    def plain(column: object) -> str:
        name = str(column).strip()
        return name.lower() if name.lower() in _KNOWN_COLUMNS else name

    table = table.reset_index([name for name in table.index.names if name]).dropna(how="all")
    table = table.rename(columns=plain)
    if "step" not in table or table.columns.has_duplicates:
        raise InputError(
            f"The table needs a column named step, and no name twice. Rename among: {listing(table, 12)}."
        )
    return table


def _with_all_labels(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(**{name: value for name, value in _DEFAULTS.items() if name not in table})
    for name in DIMENSIONS:
        if len(gaps := table.index[table[name].isna()]):
            raise InputError(f"Row {gaps[0]} of the table has no {name}. Fill it in.")
    return table


def _with_a_column_per_metric(table: pd.DataFrame) -> pd.DataFrame:
    if table.duplicated([*DIMENSIONS, "metric"]).any():
        raise InputError("The table gives some cell's metric twice. Drop one, or label them apart.")
    index = [name for name in (*DIMENSIONS, "params", "tokens") if name in table]
    return table.pivot(index=index, columns="metric", values="value").reset_index()


def _metric_columns(table: pd.DataFrame) -> list[str]:
    others = [name for name in table if name not in RESERVED and not str(name).startswith("Unnamed:")]
    metrics = [name for name in others if pd.api.types.is_numeric_dtype(table[name])]
    if not metrics:
        raise InputError(
            f"The table has no column of numbers to take as a metric among: {listing(others) or 'none'}."
        )
    if ignored := [name for name in others if name not in metrics]:
        warn(f"Left out, since they are not all numbers: {listing(ignored)}.")
    return metrics


def _cell_of_row(row: Mapping[Any, Any], metrics: list[str]) -> CellResult:
    values = {metric_name(str(name)): float(row[name]) for name in metrics if not pd.isna(row[name])}
    status = row.get("status")
    if status not in ("failed", "pending"):
        status = "done" if values else "absent"
    family, size, task = (str(row[name]).strip() for name in ("family", "size", "task"))
    return CellResult(
        CheckpointLabels(family, size, whole_number("seed", row["seed"]), whole_number("step", row["step"])),
        TaskInfo(task),
        status,
        metrics=values,
        provenance=Provenance(params=row.get("params"), tokens=row.get("tokens")),
        method=IMPORTED if values else "",
    )
