"""From what users put in `tasks` to labelled tasks, before any checkpoint is touched."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from stepgrid._messages import listing
from stepgrid.errors import InputError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Summary, Task


class Prepared(NamedTuple):
    tasks: list[Task | Summary]  # members before the summaries that need them
    names: list[str]  # one for each thing asked for


def prepare(tasks: Any, options: Options) -> Prepared:
    if isinstance(tasks, Mapping):
        asked = list(tasks.items())
    elif isinstance(tasks, list | tuple | set):
        asked = [
            (None, task) for task in (sorted(tasks, key=str) if isinstance(tasks, set) else tasks)
        ]
    else:
        asked = [] if tasks is None else [(None, tasks)]
    if not asked:
        raise InputError("No tasks were given. Name at least one, such as 'agreement'.")
    for label, _ in asked:
        if label is not None and not (
            isinstance(label, str) and label.strip() and "[" not in label
        ):
            raise InputError(
                f"{label!r} cannot be a task's label. Use text with no square brackets."
            )

    measures = _as_measures([task for _, task in asked], options)
    prepared, names, origins = [], [], []
    for (label, given), measure in zip(asked, measures, strict=True):
        parts = measure._prepare(label, options)
        prepared += parts
        origins += [given] * len(parts)
        names.append(label or getattr(measure, "name", None) or parts[-1].info.label)
    for label, count in Counter(task.info.label for task in prepared).items():
        if count > 1:
            sources = [
                o for o, task in zip(origins, prepared, strict=True) if task.info.label == label
            ]
            raise InputError(
                f"The label {label!r} is repeated: it comes from {listing(sources)}. "
                "Leave one out, or name them apart with tasks={label: task}."
            )
    sampled = {getattr(task, "name", None) for task in prepared}
    if strays := set(options.harness.samples or ()) - sampled:
        raise InputError(f"samples names {listing(strays)}, which is not among the lm-eval tasks.")
    return Prepared(prepared, names)


def _as_measures(tasks: list[Any], options: Options) -> list[Measure]:
    """Every name is checked here, so a typo costs no wait for another task's data."""
    catalogue = None
    measures: list[Measure] = []
    for task in tasks:
        if isinstance(task, Measure):
            measures.append(task)
        elif isinstance(task, str | os.PathLike | dict):
            from stepgrid.measures._harness._catalogue import Catalogue
            from stepgrid.measures._harness._loading import HarnessMeasure

            catalogue = catalogue or Catalogue(options.harness)
            measures.append(HarnessMeasure(task, catalogue))
        else:
            raise InputError(f"{task!r:.80} is not a task. Give an lm-eval name or YAML file.")
    return measures
