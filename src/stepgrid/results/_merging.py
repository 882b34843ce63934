"""Joining the files or rows that each give some of one cell's metrics."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stepgrid._support import step_name
from stepgrid.errors import InputError
from stepgrid.results._cells import CellResult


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
    for name, value in second.metrics.items():
        if first.metrics.get(name, value) != value:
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
        metrics={**first.metrics, **second.metrics},
        provenance=replace(second.provenance, **counts),
    )
