"""A Dataset from records in hand, or from a plain table of scores."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import listing, warn, whole_number
from stepgrid.errors import InputError
from stepgrid.results._dataset import build, warn_of_doubts
from stepgrid.results._records import (
    DIMENSIONS,
    IMPORTED,
    RESERVED,
    SHARED_METRICS,
    Record,
    metric_name,
    to_frame,
    to_table,
)

_DEFAULTS = {"family": "unknown", "size": "unknown", "seed": 0, "task": "unknown"}


def to_dataset(records: Iterable[Record] | pd.DataFrame) -> xr.Dataset:
    """The Dataset of some records, of a bag of them, which is computed, or of a table of scores.

    A table needs a column `step`, and may have `family`, `size`, `seed`, `task`, `params` and
    `tokens`. Every other numeric column is a metric; or the table has `metric` and `value` columns.
    """
    records = _table_records(records) if isinstance(records, pd.DataFrame) else list(records)
    if not records:
        raise InputError("There are no records to make a Dataset of.")
    for record in records:
        if not isinstance(record, Mapping) or not {*DIMENSIONS, "status"} <= set(record):
            raise InputError(
                f"A record is a dict with {listing([*DIMENSIONS, 'status'])} and metrics, "
                f"not {record!r:.80}. `to_bag` gives such records; for a CSV file, "
                "pass pandas.read_csv(path)."
            )
    frame = to_frame([to_table(records)])
    if len(twice := frame[frame.duplicated(DIMENSIONS)]):
        raise InputError(
            f"Two records claim the cell {listing(twice.iloc[0][DIMENSIONS])}. "
            "Drop one, or tell them apart by family, size, seed or task."
        )
    warn_of_doubts(frame)
    return build(frame)


def _table_records(table: pd.DataFrame) -> list[Record]:
    table = table.reset_index([name for name in table.index.names if name]).dropna(how="all")
    known = [*DIMENSIONS, "params", "tokens", "metric", "value"]
    table = table.rename(
        columns=lambda n: str(n).strip().lower() if str(n).strip().lower() in known else str(n).strip()
    )
    if "step" not in table or table.columns.has_duplicates:
        raise InputError(
            f"The table needs a column named step, and no name twice. Rename among: {listing(table, 12)}."
        )
    table = table.assign(**{name: value for name, value in _DEFAULTS.items() if name not in table})
    for name in DIMENSIONS:
        if table[name].isna().any():
            raise InputError(
                f"Row {table.index[table[name].isna()][0]} of the table has no {name}. Fill it in."
            )
    if {"metric", "value"} <= set(table):
        if table.duplicated([*DIMENSIONS, "metric"]).any():
            raise InputError("The table gives some cell's metric twice. Drop one, or label them apart.")
        table = table.pivot(
            index=[n for n in known[:-2] if n in table], columns="metric", values="value"
        ).reset_index()
    others = [
        n for n in table if (n not in RESERVED or n in SHARED_METRICS) and not str(n).startswith("Unnamed:")
    ]
    metrics = [name for name in others if pd.api.types.is_numeric_dtype(table[name])]
    if not metrics:
        raise InputError(
            f"The table has no column of numbers to take as a metric among: {listing(others) or 'none'}."
        )
    if ignored := [name for name in others if name not in metrics]:
        warn(f"Left out, since they are not all numbers: {listing(ignored)}.")
    return [_row_record(row, metrics) for row in table.to_dict("records")]


def _row_record(row: Mapping[Any, Any], metrics: list[str]) -> Record:
    values = {metric_name(str(name)): float(row[name]) for name in metrics if not pd.isna(row[name])}
    status = (
        row.get("status") if row.get("status") in ("failed", "pending") else "done" if values else "absent"
    )
    return {
        **{name: str(row[name]).strip() for name in ("family", "size", "task")},
        **{name: whole_number(name, row[name]) for name in ("seed", "step")},
        "status": status,
        "metrics": values,
        "_method": IMPORTED if values else "",
        "_params": row.get("params"),
        "_tokens": row.get("tokens"),
    }
