"""A Dataset from records in hand, or from a plain table of scores."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import listing, warn, whole_number
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED, hyperparameter_names, step_name
from stepgrid.results._cell_results import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.results._dataset import build_dataset
from stepgrid.results._known_tasks import chance_of, directions_of
from stepgrid.results._names import (
    DIMENSIONS,
    IMPORTED,
    NAN_METRICS,
    RESERVED,
    checkpoint_name,
    metric_name,
    with_settings,
)
from stepgrid.results._records import from_record, to_frame, to_table
from stepgrid.results._warnings import warn_about_suspect_cells

SETTING_COLUMNS = ("num_fewshot", "filter")
_KNOWN_COLUMNS = [*DIMENSIONS, "params", "tokens", "metric", "value"]
_DEFAULTS = {"family": UNNAMED, "size": UNNAMED, "seed": 0, "task": UNNAMED}


def to_dataset(records: Iterable[Mapping[str, Any]] | pd.DataFrame) -> xr.Dataset:
    """The Dataset of some records, of a bag of them, which is computed, or of a table of scores.

    A table needs a column `step`, and may have `family`, `size`, `seed`, `task`, `params` and
    `tokens`. Every other numeric column is a metric; or the table has `metric` and `value` columns.
    """
    cells = (
        cells_of_table(records, "the table")
        if isinstance(records, pd.DataFrame)
        else list(map(_cell_of_record, records))
    )
    if not cells:
        raise InputError("There are no records to make a Dataset of.")
    frame = to_frame([to_table(cells)])
    if len(twice := frame[frame.duplicated(DIMENSIONS)]):
        raise InputError(
            f"Two records claim the cell {twice['task'].iloc[0]} at "
            f"{checkpoint_name(next(twice.itertuples()))}. Drop one, or tell them apart by family, size, "
            "seed or task."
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


def cells_of_table(table: pd.DataFrame, source: str) -> list[CellResult]:
    """Rows that give different metrics of one cell are merged."""
    table = _with_mixed_tasks_apart(_with_all_labels(_with_plain_columns(table)))
    is_long = {"metric", "value"} <= set(table)
    metrics = _metric_columns(table[["value"]] if is_long else table)
    _warn_about_unused_columns(table, metrics)
    names = [metric_name(str(name)) for name in (table["metric"].unique() if is_long else metrics)]
    if taken := [name for name in names if name in RESERVED]:
        raise InputError(
            f"The table has a metric named {taken[0]!r}, which the Dataset uses for something else. Rename "
            "it."
        )
    directions, cells = directions_of(names, {}), []
    for index, row in zip(table.index, table.to_dict("records"), strict=True):
        values = {row["metric"]: row["value"]} if is_long else {name: row[name] for name in metrics}
        cells.append(_cell_of_row(row, values, directions, f"row {index} of {source}"))
    return merge_cells(cells)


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


def with_settings_in_task(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows that differ in shots or filter must not share a curve."""
    if not (names := [name for name in SETTING_COLUMNS if name in frame]):
        return frame
    tasks = frame["task"].fillna(UNNAMED) if "task" in frame else [UNNAMED] * len(frame)
    labels = [
        with_settings(
            task,
            {
                name: int(value) if name == "num_fewshot" else value
                for name, value in row.items()
                if not pd.isna(value) and value not in (0, "none")
            },
        )
        for task, row in zip(tasks, frame[names].to_dict("records"), strict=True)
    ]
    return frame.drop(columns=names).assign(task=labels)


def _with_mixed_tasks_apart(table: pd.DataFrame) -> pd.DataFrame:
    """Only a task whose rows differ in their settings gets them in its label."""
    settings = table[[name for name in SETTING_COLUMNS if name in table]]
    is_mixed = settings.groupby(table["task"].to_numpy()).transform("nunique", dropna=False).gt(1).any(axis=1)
    if not is_mixed.any():
        return table
    labels = table["task"].to_numpy(object, copy=True)
    labels[is_mixed] = with_settings_in_task(table[is_mixed])["task"]
    return table.assign(task=labels)


def _metric_columns(table: pd.DataFrame) -> list[str]:
    others = [
        name
        for name in table
        if name not in (*RESERVED, NAN_METRICS) and not str(name).startswith("Unnamed:")
    ]
    metrics = [name for name in others if pd.api.types.is_numeric_dtype(table[name])]
    if not metrics:
        raise InputError(
            f"The table has no column of numbers to take as a metric among: {listing(others) or 'none'}."
        )
    return metrics


def _warn_about_unused_columns(table: pd.DataFrame, metrics: list[str]) -> None:
    """FLOPs follow from parameters and tokens, and a hyperparameter from its family."""
    hyperparameters = hyperparameter_names(table["family"].astype(str).unique())
    used = {*metrics, *_KNOWN_COLUMNS, *SETTING_COLUMNS, "chance", NAN_METRICS, *hyperparameters}
    used |= {"flops"} if {"params", "tokens"} <= set(table) else set()
    used |= RESERVED if "status" in table else set()  # As in an export.
    filled = table.dropna(axis=1, how="all")
    if unused := [name for name in filled if name not in used and not str(name).startswith("Unnamed:")]:
        warn(
            f"Left out, since they are not all numbers or have no place: {listing(unused)}. A column that "
            "tells models apart must be called family, size or seed. Rename any other that you want."
        )


def _cell_of_row(
    row: Mapping[Any, Any], values: Mapping[Any, Any], directions: Mapping[str, bool], source: str
) -> CellResult:
    metrics = {metric_name(str(name)): float(value) for name, value in values.items() if not pd.isna(value)}
    if isinstance(row.get(NAN_METRICS), str):
        metrics = dict.fromkeys(filter(None, row[NAN_METRICS].split("/")), math.nan) | metrics
    status = row.get("status")
    if status not in ("failed", "pending"):
        status = "done" if metrics else "absent"
    family, size, task = (str(row[name]).strip() for name in ("family", "size", "task"))
    params, tokens, chance = (
        None if pd.isna(row.get(name)) else row[name] for name in ("params", "tokens", "chance")
    )
    return CellResult(
        CheckpointLabels(family, size, whole_number("seed", row["seed"]), whole_number("step", row["step"])),
        TaskInfo(
            task, IMPORTED, chance=chance_of(task) if chance is None else chance, higher_is_better=directions
        ),
        status,
        metrics=metrics,
        provenance=Provenance(source=source, params=params, tokens=tokens),
        method=IMPORTED if metrics else "",
    )


def identity_of(cell: CellResult) -> tuple[Any, ...]:
    return *cell.checkpoint, cell.task.label, cell.task.variant_json


def merge_cells(cells: Iterable[CellResult]) -> list[CellResult]:
    """One result for each cell. Two different values of one metric are an error."""
    merged: dict[tuple[Any, ...], CellResult] = {}
    for cell in cells:
        earlier = merged.get(identity_of(cell))
        merged[identity_of(cell)] = _merged(earlier, cell) if earlier else cell
    return list(merged.values())


def _merged(first: CellResult, second: CellResult) -> CellResult:
    """A number takes the place of NaN."""
    known = {name: value for name, value in first.metrics.items() if not math.isnan(value)}
    for name, value in second.metrics.items():
        if known.get(name, value) != value and not math.isnan(value):
            raise InputError(
                f"{first.provenance.source} and {second.provenance.source} give different values for {name} "
                f"of {first.task.label} at {step_name(*first.checkpoint)}: {first.metrics[name]} and "
                f"{value}. Leave one out, or label them apart: files with a template, and rows by family, "
                "size, seed or task."
            )
    if not second.metrics:
        return first
    counts = {
        name: value for name in ("params", "tokens") if (value := getattr(first.provenance, name)) is not None
    }
    task = replace(
        second.task, higher_is_better={**first.task.higher_is_better, **second.task.higher_is_better}
    )
    return replace(
        second,
        task=task,
        metrics={**first.metrics, **second.metrics, **known},
        provenance=replace(second.provenance, **counts),
    )
