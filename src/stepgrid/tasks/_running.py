"""Running one task on one checkpoint, and checking what it gives back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import xarray as xr

from stepgrid import scoring
from stepgrid._support import described, reason, seeded, traceback_of
from stepgrid.errors import RunError, StepgridError
from stepgrid.measures import (
    LoadedCheckpoint,
    Measure,
    Options,
    Result,
    as_number,
    as_result,
    require_context_length,
)
from stepgrid.results import RESERVED, CellResult, metric_name, summarise_items, to_array_set, to_item_table
from stepgrid.runtime import SharedModel, copy_of_data
from stepgrid.tasks._isolation import measure_for_one_cell, reads_followed, set_up, with_reads
from stepgrid.tasks._task import Task
from stepgrid.users_code import call_as_user


@dataclass(frozen=True)
class Ungraded:
    """A cell whose measure has run, and has yet to grade what it returned."""

    cell: CellResult
    output: Any


def run_task(
    task: Task, blank: CellResult, shared: SharedModel, reference: SharedModel | None
) -> CellResult | Ungraded:
    """Fill in `blank`, which has the cell's labels and provenance, or raise."""
    import torch

    if task.needs_weights and shared.spec.derivation:
        _ = shared.model  # A fault in a transform is none of the measure's.
    with (
        task.measure.opened() as prepared,
        scoring.default_torch_state(shared.device),
        set_up(task, prepared, shared, reference) as (measure, checkpoint),
    ):
        check_suits(task, measure, checkpoint)
        # A function has a model of its own, and may train it.
        with torch.set_grad_enabled(task.is_function), _with_users_traceback(task):
            returned = call_as_user(measure.run, checkpoint)
        how = checkpoint._text_scorer.how
        cell = replace(
            blank,
            method=how.method or (shared.kind if task.generates else ""),
            scoring_path=how.path,
            provenance=blank.provenance.on_backend(how.backend),
        )
        if task.grading == "none":
            cell = _filled(cell, as_result(returned, task.label), task.options)
        elif not task.is_built_in:  # It may be a view of weights that the next task changes.
            returned = copy_of_data(returned)
    cell = with_reads(task, "run", cell, shared, reference)
    if reference:
        shared.fetched.notices += reference.fetched.notices
    return cell if task.grading == "none" else Ungraded(cell, returned)


def check_task(task: Task, shared: SharedModel, reference: SharedModel | None) -> None:
    """Raise if the task's measure refuses the checkpoint. Neither of the two need have its weights."""
    with (
        task.measure.opened() as prepared,
        set_up(task, prepared, shared, reference) as (measure, checkpoint),
    ):
        check_suits(task, measure, checkpoint)


def grade_task(task: Task, ungraded: Ungraded) -> CellResult:
    """Finish the cell on this thread, or raise."""
    with (
        task.measure.opened("grade") as prepared,
        nullcontext() if task.grading == "anywhere" else seeded(0, 0),
        reads_followed(task, "grade", prepared.measure),
    ):
        measure = measure_for_one_cell(task, prepared)
        with _with_users_traceback(task):
            returned = call_as_user(measure.grade, ungraded.output)
    return _filled(with_reads(task, "grade", ungraded.cell), as_result(returned, task.label), task.options)


def combine_task(
    task: Task, blank: CellResult, members: Sequence[CellResult], options: Options
) -> CellResult:
    """Fill in `blank` from the finished cells of the task's members, or raise."""
    if failed := [member for member in members if not member.is_done]:
        raise RunError(f"Its member {failed[0].task.label} failed. {failed[0].error}")
    results = {
        member.task.label.removeprefix(f"{task.label}/"): Result(member.metrics, details=member.details)
        for member in members
    }
    with task.measure.opened() as prepared, reads_followed(task, "grade", prepared.measure):
        measure = measure_for_one_cell(task, prepared)
        with _with_users_traceback(task):
            returned = call_as_user(measure.combine, results)
    cell = _filled(with_reads(task, "grade", blank), as_result(returned, task.label), options)
    pooling = {name: count for member in members for name, count in member.pooling.items()}
    return replace(cell, method=members[0].method, pooling=cell.pooling or pooling)


def check_suits(task: Task, measure: Measure, checkpoint: LoadedCheckpoint) -> None:
    name = type(measure).__name__
    if task.kinds and checkpoint.kind not in task.kinds:
        raise RunError(f"{name} needs a {' or '.join(task.kinds)} model, but this one is {checkpoint.kind}.")
    require_context_length(checkpoint, task.context_length)
    measure.check(checkpoint)


@contextmanager
def _with_users_traceback(task: Task) -> Iterator[None]:
    """Whatever users' code raises keeps its traceback, without stepgrid's own frames above it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, StepgridError) and task.is_built_in and not task.is_function:
            raise
        frames = error.__traceback__
        for _ in range(5 if task.is_function else 3):
            frames = frames and frames.tb_next
        raise RunError(f"{reason(error)}\n{traceback_of(error.with_traceback(frames))}") from None


def _filled(blank: CellResult, result: Result, options: Options) -> CellResult:
    metrics, items = _checked_metrics(result.metrics, blank.task.label), _checked_items(result.items)
    pooling: dict[str, str | None] = {}
    if len(items):
        pooling, errors_and_counts = summarise_items(metrics, items)
        metrics = {"n_items": len(items)} | metrics | errors_and_counts
    samples = [
        line if isinstance(line, str) else json.dumps(line, default=str) for line in result.samples or ()
    ]
    return replace(
        blank,
        metrics=metrics,
        pooling=pooling,
        items=items if options.items else None,
        arrays=_checked_arrays(result.arrays),
        samples=samples if options.log_samples else None,
        details=None if result.details is None else json.loads(json.dumps(dict(result.details))),
    )


def _checked_metrics(metrics: Any, label: str) -> dict[str, float]:
    if not isinstance(metrics, Mapping | None):
        raise RunError(f"Result's metrics must be a dict of numbers, not {described(metrics)}.")
    checked = {}
    for given, value in (metrics or {}).items():
        if (name := metric_name(str(given))) in RESERVED or name in checked:
            raise RunError(
                f"{label} has a metric named {name!r}, which the Dataset uses for something else. "
                "Give the metric another name."
            )
        if (number := as_number(value)) is None:
            raise RunError(
                f"The metric {name!r} of {label} must be one real number, but is {described(value)}. "
                "Put an array in Result(arrays=...), and a table in Result(items=...)."
            )
        checked[name] = number
    return checked


def _checked_items(items: Any) -> pa.Table:
    if not isinstance(items, pd.DataFrame | Mapping | None):
        raise RunError(f"Result's items must be a DataFrame or a dict of columns, not {described(items)}.")
    return pa.table({}) if items is None else to_item_table(items)


def _checked_arrays(arrays: Any) -> xr.Dataset | None:
    if isinstance(arrays, xr.DataArray):
        arrays = {"value" if arrays.name is None else arrays.name: arrays}
    if not isinstance(arrays, Mapping | None):
        arrays = {"value": arrays}
    for name, array in (arrays or {}).items():
        if not isinstance(array, xr.DataArray):
            raise RunError(
                f"The array {name!r} is {described(array)}. Name its dimensions: "
                "xarray.DataArray(values, dims=['layer', ...])."
            )
    return to_array_set(arrays) if arrays else None
