"""A trainer's log as a task in the store, so that its loss can be plotted beside any measure."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stepgrid._support import listing, warn, whole_number
from stepgrid.errors import InputError, NotFoundError
from stepgrid.interop._log_files import Log, differing_steps, log_files, read_log, run_folder_of
from stepgrid.labels import Labelling, RunTemplate, match_hyperparameters, match_labels, run_name
from stepgrid.results import (
    IMPORTED,
    LOGGED,
    RUN,
    CellResult,
    CheckpointLabels,
    Provenance,
    TaskInfo,
    place_of_weights,
)
from stepgrid.store import Store, current_records, describe_call
from stepgrid.suites import Run


def import_logs(
    path: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    task: str = "training",
    family: Any = None,
    size: Any = None,
    seed: Any = None,
    tokens_per_step: float | Mapping[str, float] | None = None,
    **hyperparameters: Any,
) -> int:
    """Add a run's training log to a results folder, as a task whose metrics are the logged numbers.

    A second value of one name at one step gets `_2`. A tag that several subfolders log gets their names.
    It can be repeated as the run goes on. Returns how many steps were new or had changed.

    Args:
        path: A run's folder, a template for several as in `LocalCheckpoints`, a `trainer_state.json`,
            or a TensorBoard event file.
        output_dir: The results folder.
        task: The label to give it.
        family, size, seed, **hyperparameters: As in `LocalCheckpoints`. By default, a run gets the labels
            under which its checkpoints are stored already.
        tokens_per_step: One number, or one for each size. By default, tokens are as the Trainer logged them.
    """
    labels = {"family": family, "size": size, "seed": seed, **hyperparameters}
    call = describe_call(f"import_logs({os.fspath(path)!r})", labels)
    return add_logs(
        Store(output_dir), [path], call, task=task, labels=labels, tokens_per_step=tokens_per_step
    )


def add_logs(
    store: Store,
    paths: Sequence[str | os.PathLike[str]],
    call: Mapping[str, Any],
    *,
    task: str = "training",
    labels: Mapping[str, Any],
    tokens_per_step: float | Mapping[str, float] | None = None,
) -> int:
    """Nothing is stored unless every log can be."""
    if not (isinstance(task, str) and task.strip() and "[" not in task):
        raise InputError(f"{task!r} cannot be a task's label. Use text with no square brackets.")
    records = store.records()
    if ((records["task"] == task) & (records["method"] != LOGGED)).any():
        raise InputError(f"{store.folder.name} already has a task called {task}. Give the log another.")
    files: dict[Run, list[Path]] = defaultdict(list)
    folders: dict[Run, Path] = {}
    for path in paths:
        for run, folder, of_run in _runs(RunTemplate(path), labels, records):
            if folders.setdefault(run, folder) != folder:
                raise InputError(
                    f"Both {folders[run]} and {folder} would be {run_name(*run)}. Give a template that tells "
                    "them apart, or import each with a family of its own."
                )
            files[run] += of_run
    stored: dict[Run, list[CellResult]] = defaultdict(list)
    for cell in store.load(current_records(records[records["task"] == task])):
        stored[cell.checkpoint[:3]].append(cell)

    new = []
    for run, of_run in files.items():
        if not (log := read_log(list(dict.fromkeys(of_run)))):
            raise InputError(
                f"{listing(of_run, 2)} holds no logged numbers, only text or nothing. Check logging_steps."
            )
        log = _joined_with_stored(log, stored[run], folders[run])
        known = {cell.checkpoint.step: cell for cell in stored[run]}
        cells = _cells(run, log, task, folders[run], _tokens_per_step(tokens_per_step, run[1]))
        new += [cell for cell in cells if not _is_same(cell, known.get(cell.checkpoint.step))]
    if new:
        store.record_call(call)
        store.add_metrics(new)
        store.tidy(files)
    return len(new)


def _runs(
    template: RunTemplate, given: Mapping[str, Any], records: pd.DataFrame
) -> list[tuple[Run, Path, list[Path]]]:
    """Each run that has a log, with its folder and the log's files."""
    found = [(values, path, files) for values, path in template.matches() if (files := log_files(path))]
    if not found:
        raise NotFoundError(f"There is no trainer_state.json or TensorBoard event file in {template.root}.")
    home = run_folder_of(template.root) if template.is_plain else template.folder
    labelling = Labelling(given, [*template.fields, "step"], home.name or "local")
    runs = []
    for values, path, files in found:
        folder = path.parent if "step" in values and path.is_dir() else run_folder_of(path)
        labels = labelling.labels_of(values)
        stored = dict(zip(RUN, _stored_run(folder, records) or (), strict=False))
        labels |= {name: label for name, label in stored.items() if given.get(name) is None}
        runs.append(((labels["family"], labels["size"], labels["seed"]), folder, files))
    families = match_hyperparameters(
        {name: value for name, value in labelling.hyperparameters.items() if value is not None},
        [run[0] for run, *_ in runs],
    )
    runs = [entry for entry in runs if entry[0][0] in families]
    for place, name in enumerate(RUN):
        if (selector := labelling.selectors.get(name)) is not None:
            wanted = match_labels(name, selector, [run[place] for run, *_ in runs])
            runs = [entry for entry in runs if entry[0][place] in wanted]
    return runs


def _stored_run(folder: Path, records: pd.DataFrame) -> Run | None:
    """The labels of the results that came from this folder, if they all have the same."""
    sources = records[[*RUN, "source"]].drop_duplicates()
    runs = {
        (family, size, int(seed))
        for family, size, seed, source in sources.itertuples(index=False)
        if Path(place_of_weights(source)).is_relative_to(folder)
    }
    return runs.pop() if len(runs) == 1 else None


def _joined_with_stored(log: Log, stored: Sequence[CellResult], folder: Path) -> Log:
    """The same training adds to what is stored. Other training replaces it, if it is in the same folder."""
    earlier = {cell.checkpoint.step: dict(cell.metrics) for cell in stored}
    if not (differing := differing_steps(earlier, log)):
        return {step: earlier.get(step, {}) | row for step, row in log.items()}
    name, first = run_name(*stored[0].checkpoint[:3]), min(differing)
    if (source := stored[-1].provenance.source) != str(folder):
        raise InputError(
            f"{name} has a log from {source}, which differs from that in {folder} at step {first}. "
            "Give this one another family or task."
        )
    left = sorted(earlier.keys() - log.keys())
    advice = (
        f" Its steps {listing(left, 3)} are not in the new log: see `stepgrid store drop`." if left else ""
    )
    warn(f"The log of {name} has changed from step {first}, and replaces the stored one.{advice}")
    return log


def _tokens_per_step(given: float | Mapping[str, float] | None, size: str) -> int | None:
    count = (
        {str(key): value for key, value in given.items()}.get(size) if isinstance(given, Mapping) else given
    )
    return None if given is None else whole_number("tokens_per_step", count, least=1)


def _cells(run: Run, log: Log, label: str, folder: Path, tokens_per_step: int | None) -> list[CellResult]:
    names = {name for row in log.values() for name in row}
    directions = {name: True for name in names if name.endswith(("acc", "accuracy"))}
    directions |= {name: False for name in names if name.lower().endswith(("loss", "perplexity"))}
    task = TaskInfo(label, IMPORTED, higher_is_better=directions)
    return [
        CellResult(
            CheckpointLabels(*run, step),
            task,
            metrics=row,
            provenance=Provenance(
                source=str(folder),
                tokens=tokens_per_step * step
                if tokens_per_step
                else row.get("num_input_tokens_seen") or None,
            ),
            method=LOGGED,
        )
        for step, row in log.items()
    ]


def _is_same(cell: CellResult, stored: CellResult | None) -> bool:
    """They are compared as text, since a loss that has diverged is NaN, which equals nothing."""
    return (
        stored is not None
        and repr(sorted(cell.metrics.items())) == repr(sorted(stored.metrics.items()))
        and cell.provenance.tokens in (None, stored.provenance.tokens)
    )
