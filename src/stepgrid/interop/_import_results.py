"""Results that lm-eval wrote, and tables of scores, as a Dataset or as additions to a store."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import as_list, counted, listing, warn
from stepgrid.corpora import MISSING, refuse_unclear_numbers
from stepgrid.errors import InputError, NotFoundError
from stepgrid.interop._lm_checkpoints import is_export_of
from stepgrid.interop._lm_eval_files import HarnessFileReader
from stepgrid.interop._lm_eval_labels import STATE_THE_STEP
from stepgrid.interop._lm_eval_settings import kept_apart
from stepgrid.interop._run_paths import names_apart
from stepgrid.labels import Template
from stepgrid.results import (
    IMPORTED,
    NAN_METRICS,
    RENAMED_METRICS,
    RESERVED,
    SETTING_COLUMNS,
    CellResult,
    build_dataset,
    cells_of_table,
    identity_of,
    merge_cells,
    metric_name,
    to_frame,
    to_table,
    with_settings,
    with_settings_in_task,
)
from stepgrid.store import ROOT, Store, current_records, usual_shots

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_PLACEHOLDERS = ("family", "size", "seed", "step", "num_fewshot", "_")
_TEXT_COLUMNS = ("family", "size", "task", "metric", "status", "model", "filter")
_WHOLE_COLUMNS = ("step", "seed", "params", "tokens")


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
    cells = _labelled_by_differing_settings(merge_cells(kept_apart(cells)))
    order = {
        "family": sorted({cell.checkpoint.family for cell in cells}),
        "task": sorted({cell.task.label for cell in cells}),
    }
    return build_dataset(to_frame([to_table(cells)]), order=order).assign_attrs(skipped=json.dumps(skipped))


def import_into(
    store: Store,
    paths: Paths,
    template: str | None,
    tables: Mapping[str, pd.DataFrame],
    call: Mapping[str, Any],
    stores: Sequence[Path] = (),
) -> tuple[int, int]:
    """Add the cells of files and of tables to a store, or none if any conflicts.

    `tables` hold text, by the name of their file. `stores` are those among the paths, whose exported files
    are left out. Returns how many cells are new, and how many old.
    """
    files: Any = paths
    if stores:
        files = [file for file in _files(paths) if not any(is_export_of(folder, file) for folder in stores)]
    cells = _read_cells(files, template, may_be_empty=bool(stores))[0] if files else []
    for name, table in tables.items():
        family = _family_of_table(name, list(tables))
        cells += [cell for cell in cells_of_table(with_numbers(table, name, family), name) if cell.is_done]
    stored = store.records()
    earlier_imports = store.load(current_records(stored[stored["method"] == IMPORTED]))
    shots = usual_shots(stored)
    cells = [
        replace(cell, task=replace(cell.task, usual_shots=shots.get(cell.task.label, 0)))
        for cell in merge_cells(kept_apart(cells, earlier_imports))
    ]
    imported = {identity_of(cell): cell for cell in earlier_imports}
    new = defaultdict(list)
    for cell in cells:
        earlier = imported.get(identity_of(cell))
        merged = merge_cells([earlier, cell])[0] if earlier else cell
        if not earlier or _numbers_of(merged) != _numbers_of(earlier):
            new[cell.checkpoint].append(merged)
    if new:
        store.record_call(call)
    for of_checkpoint in new.values():
        store.add(of_checkpoint)
    store.tidy({checkpoint[:3] for checkpoint in new})
    added = sum(map(len, new.values()))
    return added, len(cells) - added


def _numbers_of(cell: CellResult) -> str:
    """As text, since NaN equals nothing."""
    return json.dumps([cell.metrics, cell.task.chance], sort_keys=True)


def _family_of_table(name: str, among: Sequence[str]) -> str:
    """The file's name, and as many of its folders as it takes to tell it from others of that name."""

    def parts(file: str) -> tuple[str, ...]:
        path = Path(file).absolute()
        return *path.parts[:-1], re.sub(r"\.[ct]sv(\.\w+)?$", "", path.name, flags=re.IGNORECASE)

    return names_apart([path for path in map(parts, among) if path[-1] == parts(name)[-1]])[parts(name)]


def _read_cells(
    paths: Paths, template: str | None, *, may_be_empty: bool = False
) -> tuple[list[CellResult], list[str]]:
    """The files' results, and the files that held none."""
    reader = HarnessFileReader(None if template is None else Template(template, _PLACEHOLDERS))
    by_file = {file: reader.read(file) for file in _files(paths)}
    cells = _with_runs_apart([cell for found in by_file.values() for cell in found], reader.runs)
    cells = _with_known_steps(cells, reader.without_step)
    sources = {cell.provenance.source for cell in cells}
    skipped = [str(file) for file in by_file if str(file) not in sources]
    if not cells and not may_be_empty:
        raise InputError(
            f"Found no lm-eval results in {listing(as_list('paths', paths))}, "
            f"among {counted(len(skipped), 'file')}."
        )
    if skipped:
        warn(
            f"Skipped {counted(len(skipped), 'file')} with no usable lm-eval results: {listing(skipped, 10)}."
        )
    return cells, skipped


def _with_known_steps(cells: Sequence[CellResult], without_step: Collection[str]) -> list[CellResult]:
    """A model on its own is labelled 0. In a run that has steps, that would be a guess."""
    with_steps = {cell.checkpoint[:3] for cell in cells if cell.provenance.source not in without_step}
    runs = {cell.provenance.source: cell.checkpoint[:3] for cell in cells}
    unplaced = {file for file in without_step if runs.get(file) in with_steps}
    for file in sorted(unplaced):
        warn(f"Neither the config nor the path of {file} says which step it is. {STATE_THE_STEP}")
    for family in sorted({runs[file][0] for file in without_step if file in runs and file not in unplaced}):
        warn(f"No step was found for {family}, so it is labelled 0. {STATE_THE_STEP}")
    return [cell for cell in cells if cell.provenance.source not in unplaced]


def _with_runs_apart(cells: Sequence[CellResult], runs: Mapping[str, tuple[str, ...]]) -> list[CellResult]:
    """Runs in different folders can have one name. Nothing in the files says whether they are the same."""
    by_labels = defaultdict(set)
    for cell in cells:
        if run := runs[cell.provenance.source]:
            by_labels[cell.checkpoint[:3]].add(run)
    families: dict[tuple[str, ...], str] = {}
    for labels, paths in by_labels.items():
        if len(set((names := names_apart(sorted(paths))).values())) > 1:
            families |= names
            warn(
                f"Several runs are called {labels[0]}, so they are labelled "
                f"{listing(sorted(set(names.values())))}. "
                "If they are one run, give a template with {family} for the files' paths."
            )
    relabelled = ((cell, families.get(runs[cell.provenance.source])) for cell in cells)
    return [
        replace(cell, checkpoint=cell.checkpoint._replace(family=name)) if name else cell
        for cell, name in relabelled
    ]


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
                if (value or value is False)
                and any(other.variant.get(name) != value for other in tasks.values())
            }
            relabelled[label, text] = with_settings(label, differing)
    return [
        replace(cell, task=replace(cell.task, label=relabelled[cell.task.label, cell.task.variant_json]))
        for cell in cells
    ]


def with_numbers(table: pd.DataFrame, source: str, family: str) -> pd.DataFrame:
    """`family` is for a table that names none."""
    columns, may_group = {}, table.attrs.get("may_group_with_points", False)
    names = [metric_name(str(RENAMED_METRICS.get(name, name))).lower() for name in table.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"{source} has several columns that would be called {twice[0]!r}. Rename all but one."
        )
    for name, cells in table.items():
        plain, texts = str(name).strip().lower(), cells.fillna("").astype(str).str.strip()
        if plain in _TEXT_COLUMNS:
            # An export puts an apostrophe before what a spreadsheet would take for a formula.
            columns[plain] = texts.str.replace(r"^'(?=[-=+@])", "", regex=True).replace("", None)
        else:
            columns[plain if plain in SETTING_COLUMNS else name] = _numbers(
                texts.mask(texts.str.lower().isin(MISSING)), plain, source, may_group
            )
    if "model" in columns and "family" not in columns:
        columns["family"] = columns.pop("model")
    frame = pd.DataFrame({"family": family} | columns).rename(columns=RENAMED_METRICS)
    frame = frame.replace({"metric": RENAMED_METRICS})
    if any(written_as_nan := _metrics_written_as_nan(table, frame)):
        frame[NAN_METRICS] = written_as_nan
    return with_settings_in_task(frame)


def _metrics_written_as_nan(texts: pd.DataFrame, numbers: pd.DataFrame) -> list[str]:
    """For each row. A run that has diverged writes NaN, where a value that was not measured is left blank."""
    is_nan = texts.apply(lambda cells: cells.astype("string").str.strip().str.lower().isin(["nan", "-nan"]))
    names = np.array(
        [metric_name(str(RENAMED_METRICS.get(name, name)).strip()) for name in texts], dtype=object
    )
    if "metric" in numbers:
        has_nan = is_nan.loc[:, [name.lower() == "value" for name in names]].any(axis=1)
        return [
            metric_name(str(name)) if nan else ""
            for name, nan in zip(numbers["metric"], has_nan, strict=True)
        ]
    is_metric = np.array(
        [name.lower() not in (*RESERVED, *SETTING_COLUMNS, *_TEXT_COLUMNS) for name in names]
    )
    return ["/".join(names[row & is_metric]) for row in is_nan.to_numpy(bool)]


def _numbers(texts: pd.Series, column: str, source: str, may_group: bool) -> pd.Series:
    """The column as it is, if it holds anything but numbers."""
    refuse_unclear_numbers(
        texts.dropna().tolist(), column, source, are_whole=column in _WHOLE_COLUMNS, may_group=may_group
    )
    try:
        return texts.str.replace(",", ".").astype(float)
    except ValueError:
        return texts
