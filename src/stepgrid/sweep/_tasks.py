"""From what users put in `tasks` to labelled tasks, before any checkpoint is touched."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import listing
from stepgrid.corpora import TABLE_SUFFIXES
from stepgrid.errors import InputError
from stepgrid.measures._function import Function
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Summary, Task
from stepgrid.measures.stimuli._pairs_and_choices import from_bare_path

_NEED_A_MEASURE = {".txt": "TextLoss or Surprisal", ".bin": "TokenLoss", ".idx": "TokenLoss"}


@dataclass(frozen=True)
class Labelled:
    label: str | None
    task: Any


class Prepared(NamedTuple):
    tasks: list[Task | Summary]  # members before the summaries that need them
    names: list[str]  # one for each thing asked for


def prepare(tasks: Any, options: Options) -> Prepared:
    asked = _listed(tasks)
    measures = _as_measures([entry.task for entry in asked], options)
    prepared, names, origins = [], [], defaultdict(list)
    for entry, measure in zip(asked, measures, strict=True):
        parts = measure._prepare(entry.label, options)
        prepared += parts
        names.append(entry.label or measure._name or parts[-1].info.label)
        for part in parts:
            origins[part.info.label].append(entry.task)
    for label, sources in origins.items():
        if len(sources) > 1:
            raise InputError(
                f"The label {label!r} is repeated: it comes from {listing(sources)}. "
                "Leave one out, or name them apart with tasks={label: task} or LABEL=TASK."
            )
    sampled = {getattr(task, "name", None) for task in prepared}
    if strays := set(options.harness.samples or ()) - sampled:
        raise InputError(f"samples names {listing(strays)}, which is not among the lm-eval tasks.")
    return Prepared(prepared, names)


def _listed(tasks: Any) -> list[Labelled]:
    if isinstance(tasks, Mapping):
        tasks = [Labelled(label, task) for label, task in tasks.items()]
    elif isinstance(tasks, set):
        tasks = sorted(tasks, key=str)
    elif not isinstance(tasks, list | tuple):
        tasks = [] if tasks is None else [tasks]
    if not tasks:
        raise InputError("No tasks were given. Name at least one, such as 'agreement'.")
    asked = [task if isinstance(task, Labelled) else Labelled(None, task) for task in tasks]
    for label in (entry.label for entry in asked if entry.label is not None):
        if not (isinstance(label, str) and label.strip() and "[" not in label):
            raise InputError(f"{label!r} cannot be a task's label. Use text with no square brackets.")
    return asked


def _as_measures(tasks: list[Any], options: Options) -> list[Measure]:
    """Every name is checked here, so a typo costs no wait for another task's data."""
    catalogue = None
    measures: list[Measure] = []
    for task in tasks:
        suffix = Path(task).suffix.lower() if isinstance(task, str | os.PathLike) else None
        if isinstance(task, Measure):
            measures.append(task)
        elif suffix in (*TABLE_SUFFIXES, ".xls"):
            measures.append(from_bare_path(task))
        elif suffix in _NEED_A_MEASURE:
            raise InputError(f"Say what to measure on {task}: {_NEED_A_MEASURE[suffix]}, or its flag.")
        elif suffix is not None or isinstance(task, dict):
            from stepgrid.harness._catalogue import Catalogue
            from stepgrid.harness._loading import HarnessMeasure

            catalogue = catalogue or Catalogue(options.harness)
            measures.append(HarnessMeasure(task, catalogue))
        elif callable(task) and not isinstance(task, type):
            measures.append(Function(task))
        else:
            raise InputError(
                f"{task!r:.80} is not a task. Give an lm-eval name, a file, a function, or an "
                "instance from stepgrid.measures, such as Pairs(dataframe) or WeightStats()."
            )
    return measures
