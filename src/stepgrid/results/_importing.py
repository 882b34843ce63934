"""Results that lm-eval wrote, as a Dataset or as additions to a store."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from stepgrid._support import Template, as_list, counted, listing, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._cells import CellResult
from stepgrid.results._codec import to_table
from stepgrid.results._dataset import build_dataset
from stepgrid.results._frames import current, to_frame
from stepgrid.results._harness_files import HarnessFileReader
from stepgrid.results._names import IMPORTED, with_settings
from stepgrid.results._store import ROOT, Store

Paths = str | os.PathLike[str] | list[str | os.PathLike[str]]

_PLACEHOLDERS = ("family", "size", "seed", "step", "num_fewshot", "_")


def read_harness(paths: Paths, *, template: str | None = None) -> xr.Dataset:
    """The Dataset of lm-eval result files, or of folders of them such as lm-checkpoints' trees.

    Model, step and shots come from each file's config, and failing that from its path. A setting
    in which the files differ is appended to the task's label. Files that are not results are
    listed in a warning and in `attrs["skipped"]`.

    Args:
        paths: Files and folders.
        template: The end of the files' paths, for labels that are found nowhere else, such as
            "{family}/{size}/seed{seed}/{step}/{_}.json". `{num_fewshot}` also works, and `{_}`
            is any text.
    """
    cells, skipped = _read_cells(paths, template)
    cells = _labelled_by_differing_settings(cells)
    order = {
        "family": sorted({cell.checkpoint.family for cell in cells}),
        "task": sorted({cell.task.label for cell in cells}),
    }
    return build_dataset(to_frame([to_table(cells)]), order=order).assign_attrs(skipped=json.dumps(skipped))


def import_into(store: Store, paths: Paths, template: str | None) -> tuple[int, int]:
    """Add files' cells to a store, or none if any conflicts. Returns how many are new, and how many old."""
    cells, _ = _read_cells(paths, template)
    stored = store.records({cell.checkpoint[:3] for cell in cells})
    imported = {_identity(cell): cell for cell in store.load(current(stored[stored["method"] == IMPORTED]))}
    new = defaultdict(list)
    for cell in cells:
        earlier = imported.get(_identity(cell))
        merged = _merged(earlier, cell) if earlier else cell
        if not earlier or merged.metrics != earlier.metrics:
            new[cell.checkpoint].append(merged)
    for own in new.values():
        store.add(own)
    added = sum(map(len, new.values()))
    return added, len(cells) - added


def _read_cells(paths: Paths, template: str | None) -> tuple[list[CellResult], list[str]]:
    """One result for each cell, and the files that held none."""
    reader = HarnessFileReader(None if template is None else Template(template, _PLACEHOLDERS))
    cells: dict[tuple[Any, ...], CellResult] = {}
    skipped = []
    for file in _files(paths):
        found = reader.read(file)
        if not found:
            skipped.append(str(file))
        for cell in found:
            earlier = cells.get(_identity(cell))
            cells[_identity(cell)] = _merged(earlier, cell) if earlier else cell
    if not cells:
        raise InputError(
            f"Found no lm-eval results in {listing(as_list('paths', paths))}, "
            f"among {counted(len(skipped), 'file')}."
        )
    if skipped:
        warn(
            f"Skipped {counted(len(skipped), 'file')} with no usable lm-eval results: {listing(skipped, 10)}."
        )
    return list(cells.values()), skipped


def _files(paths: Paths) -> list[Path]:
    files = []
    for path in (Path(path).expanduser() for path in as_list("paths", paths)):
        if not path.exists():
            raise NotFoundError(f"{path} does not exist. Check the path.")
        inside = (
            p
            for p in sorted(path.rglob("*"))
            if not any(n == ROOT or n[0] == "." for n in p.relative_to(path).parts)
        )
        files += [p for p in inside if p.is_file()] if path.is_dir() else [path]
    return list(dict.fromkeys(file.absolute() for file in files))


def _labelled_by_differing_settings(cells: Sequence[CellResult]) -> list[CellResult]:
    variants: dict[str, dict[str, Any]] = defaultdict(dict)
    for cell in cells:
        variants[cell.task.label][cell.task.variant_json] = cell.task
    relabelled = {}
    for label, tasks in variants.items():
        for text, task in tasks.items():
            differing = {
                name: value
                for name, value in sorted(task.variant.items())
                if value and any(other.variant.get(name) != value for other in tasks.values())
            }
            relabelled[label, text] = with_settings(label, differing)
    return [
        replace(cell, task=replace(cell.task, label=relabelled[cell.task.label, cell.task.variant_json]))
        for cell in cells
    ]


def _identity(cell: CellResult) -> tuple[Any, ...]:
    return *cell.checkpoint, cell.task.label, cell.task.variant_json


def _merged(first: CellResult, second: CellResult) -> CellResult:
    for name, value in second.metrics.items():
        if first.metrics.get(name, value) != value:
            raise InputError(
                f"{first.provenance.source} and {second.provenance.source} give different values for {name} "
                f"of {listing([*first.checkpoint, first.task.label])}: {first.metrics[name]} and {value}. "
                "Leave one out, or label them apart with a template."
            )
    return replace(second, metrics={**first.metrics, **second.metrics})
