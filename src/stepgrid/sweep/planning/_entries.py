"""From what users put in `tasks` to prepared tasks, before any checkpoint is touched."""

import copy
import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepgrid import harness
from stepgrid._support import installed_plugins, listing, load_plugin, logger, redact, warn
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.corpora import TABLE_SUFFIXES, is_frame, suffix_of
from stepgrid.errors import InputError
from stepgrid.measures import Choices, HeadAblation, Measure, TargetLoss, pairs_or_choices
from stepgrid.runtime import refusing_patches
from stepgrid.sweep._settings import Settings, refuse_unused_options
from stepgrid.tasks import (
    Function,
    PreparedTransforms,
    Task,
    definition_of,
    files_of,
    prepare_tasks,
    with_heads_ablated,
)
from stepgrid.users_code import CodeLoader, inputs_of, names_code

FIELD_MARK = ", field "  # Between a file and the one of its columns that a task reads.

_NEED_A_MEASURE = {
    ".txt": "TextLoss, Surprisal or Pairs(path, first=)",
    ".bin": "TokenLoss",
    ".idx": "TokenLoss",
}


@dataclass(frozen=True)
class Labelled:
    """One entry of `tasks`, with the label that the user chose for it, if any.

    Attributes:
        settings: Those that hold for it alone, such as `limit`.
        complete: For code that is given by name: makes the whole entry from what that name stands for.
    """

    label: str | None
    task: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    complete: "Callable[[Any], Labelled] | None" = None


@dataclass
class PreparedTasks:
    tasks: list[Task] = field(default_factory=list)  # Members come before the groups that combine them.
    names: list[str] = field(default_factory=list)  # One for each entry that was asked for.
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # By label, for lm-eval's files.
    harness_names: set[str] = field(default_factory=set)
    with_default_labels: list[Task] = field(default_factory=list)
    made_from: dict[str, dict[str, Any]] = field(default_factory=dict)  # By label, as the store notes it.
    transforms: PreparedTransforms = field(default_factory=PreparedTransforms)


def prepare(tasks: Any, settings: Settings) -> PreparedTasks:
    asked = _entries_of(tasks)
    with refusing_patches() if any(map(_may_run_users_code, asked)) else nullcontext():
        prepared = _prepare(asked, settings)
    prepared.tasks = [
        replace(
            task,
            shares_code_with=[*task.shares_code_with, *_sharing_code(task, prepared.tasks)],
            reference=prepared.transforms.keyed([task.reference])[0]
            if isinstance(task.reference, CheckpointSpec)
            else task.reference,
        )
        for task in prepared.tasks
    ]
    return prepared


def _may_run_users_code(entry: Labelled) -> bool:
    task = _innermost(entry.task)
    return names_code(task) if isinstance(task, str) else not type(task).__module__.startswith("stepgrid.")


def _innermost(task: Any) -> Any:
    return _innermost(task.task) if isinstance(task, HeadAblation | Labelled) else task


def _sharing_code(task: Task, tasks: list[Task]) -> list[str]:
    def digests_of(task: Task) -> set[str]:
        return {described["digest"] for described in task.code.described.values()}

    digests = digests_of(task)
    return [
        other.info.key for other in tasks if digests and other is not task and digests & digests_of(other)
    ]


def _prepare(asked: list[Labelled], settings: Settings) -> PreparedTasks:
    prepared, origins = PreparedTasks(), defaultdict(list)
    code = CodeLoader()
    finder = _Finder(settings, code)
    # Every name is looked up before any data is read, so a typo costs no wait.
    found = [finder.for_entry(entry).find(entry) for entry in asked]
    overridden: set[str] = set()
    for given, entry in zip(asked, found, strict=True):
        changes = {**given.settings, **entry.settings}
        own_settings = settings.with_changes(changes) if changes else settings
        named = _innermost(given.task)
        with code.surroundings(named) if isinstance(named, str) and names_code(named) else nullcontext():
            files = _files_of(named, _innermost(entry.task))
            added = _add(prepared, entry, own_settings, files)
        prepared.made_from |= _made_from(given, entry, files, added)
        refuse_unused_options(own_settings, list(changes), added)
        overridden.update(changes)
        if given.label is None and not given.complete:
            prepared.with_default_labels.append(added[-1])
        for task in added:
            origins[task.label].append(given.task)
            logger.debug("Prepared %s, whose key is %s.", task.label, task.info.key)
    refuse_unused_options(
        settings, [name for name in settings.given if name not in overridden], prepared.tasks
    )
    for label, sources in origins.items():
        if len(sources) > 1:
            raise InputError(
                f"The label {label!r} is repeated: it comes from {listing(sources)}. "
                "Leave one out, or name them apart with tasks={label: task}, LABEL=TASK or, in a study "
                "file, `as:`."
            )
    if strays := set(settings.harness.samples or ()) - prepared.harness_names:
        raise InputError(f"samples names {listing(strays)}, which is not among the lm-eval tasks.")
    return prepared


def _entries_of(tasks: Any) -> list[Labelled]:
    if isinstance(tasks, Mapping):
        tasks = [Labelled(label, task) for label, task in tasks.items()]
    elif isinstance(tasks, set):
        tasks = sorted(tasks, key=str)
    elif not isinstance(tasks, list | tuple):
        tasks = [] if tasks is None else [tasks]
    if not tasks:
        raise InputError("No tasks were given. Name at least one, such as 'agreement'.")
    entries = [task if isinstance(task, Labelled) else Labelled(None, task) for task in tasks]
    for label in (entry.label for entry in entries if entry.label is not None):
        if not (isinstance(label, str) and label.strip() and "[" not in label):
            raise InputError(f"{label!r} cannot be a task's label. Use text with no square brackets.")
    return entries


class _Finder:
    """Turns each entry into a measure, a function or a request to lm-eval."""

    def __init__(self, settings: Settings, code: CodeLoader) -> None:
        self._settings, self._code = settings, code

    def find(self, entry: Labelled) -> Labelled:
        if entry.complete:
            with self._code.surroundings(entry.task):
                entry = entry.complete(self._code.load(entry.task))
        found = self._find(entry)
        if not isinstance(found.task, HeadAblation):
            return found
        ablation = copy.copy(found.task)
        [given] = _entries_of([ablation.task])
        inner = self.for_entry(given).find(given)
        ablation.task = inner
        return replace(found, task=ablation, settings={**found.settings, **given.settings, **inner.settings})

    def for_entry(self, entry: Labelled) -> "_Finder":
        return _Finder(self._settings.with_changes(entry.settings), self._code) if entry.settings else self

    def _find(self, entry: Labelled) -> Labelled:
        task = entry.task
        if isinstance(task, str | os.PathLike):
            return self._find_by_name(entry.label, os.fspath(task))
        if is_frame(task):
            return Labelled(entry.label, pairs_or_choices(task))
        if isinstance(task, dict):
            return Labelled(entry.label, harness.HarnessRequest(task, entry.label, self._harness))
        if isinstance(task, Measure) or (callable(task) and not isinstance(task, type)):
            return entry
        raise InputError(
            f"{task!r:.80} is not a task. Give an lm-eval name, a file, a function, or an "
            "instance from stepgrid.measures, such as WeightStats()."
        )

    def _find_by_name(self, label: str | None, name: str) -> Labelled:
        suffix = suffix_of(Path(name))
        if suffix in (*TABLE_SUFFIXES, ".xls"):
            return Labelled(label, pairs_or_choices(name))
        if suffix in _NEED_A_MEASURE:
            raise InputError(f"Say what to measure on {name}: {_NEED_A_MEASURE[suffix]}, or its flag.")
        if suffix == ".py":
            raise InputError(f"Say which function or measure in {name} to run, as in {name}:my_function.")
        # Some of lm-eval's own names have a colon too.
        if names_code(name) and (".py:" in name or not self._harness.catalogue.has(name)):
            with self._code.surroundings(name):
                return Labelled(label or name.rpartition(":")[2], _as_task(self._code.load(name), name))
        if name in self._plugins:
            if not self._harness.catalogue.has(name):
                return Labelled(label or name, _as_task(load_plugin("measures", name), name))
            warn(f"{name} is lm-eval's task. An installed measure has that name too: give it as module:name.")
        return Labelled(label, harness.HarnessRequest(name, label, self._harness))

    @cached_property
    def _harness(self) -> "harness.Harness":
        return harness.Harness(self._settings.options, self._settings.harness)

    @cached_property
    def _plugins(self) -> list[str]:
        return installed_plugins("measures")


def _as_task(value: Any, given_as: str) -> Any:
    """A measure or a function. A name cannot carry arguments, so a class is made with none."""
    if isinstance(value, type) and issubclass(value, Measure):
        try:
            inspect.signature(value).bind()
            return value()
        except TypeError as error:
            raise InputError(
                f"{given_as} could not be made without arguments ({error}). Make it in a file, as in "
                f"`mine = {value.__name__}(...)`, and give that as FILE.py:mine."
            ) from None
    if isinstance(value, Measure) or (callable(value) and not isinstance(value, type)):
        return value
    raise InputError(
        f"{given_as} is {value!r:.60}, which is neither a function of a checkpoint nor a Measure."
    )


def _files_of(given: Any, found: Any) -> list[str]:
    """Those that an entry of `tasks` names: its data, its YAML or its code."""
    files = files_of(found) if isinstance(found, Measure) else []
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        path = Path(name.rpartition(":")[0] if names_code(name) else name).expanduser()
        if path.suffix in (".py", ".yaml", ".yml"):
            files.append(path.absolute())
    if isinstance(found, harness.HarnessRequest):
        files += found.included_files()
    field = getattr(found, "_field", None) if isinstance(found, Measure) else None
    return [f"{file}{FIELD_MARK}{field}" if field not in (None, "text") else str(file) for file in files]


def _made_from(
    given: Labelled, found: Labelled, files: list[str], tasks: list[Task]
) -> dict[str, dict[str, Any]]:
    """What it takes to make one entry's tasks again, and to tell later whether they would be the same."""
    inner = _innermost(found.task)
    files = [file.partition(FIELD_MARK)[0] for file in files] + list(map(str, files_of(found.task)))
    if isinstance(inner, harness.HarnessRequest):
        files += inner.files_read
    if isinstance(inner, Choices | TargetLoss) and isinstance(inner._prompting.examples, Path):
        files.append(str(inner._prompting.examples))
    is_named = isinstance(found.task, harness.HarnessRequest) and not isinstance(given.task, dict)
    definition = os.fspath(given.task) if is_named else definition_of(found.task)
    inputs = inputs_of(files, {name: code for task in tasks for name, code in task.code.described.items()})
    return {
        task.label: {"key": task.info.key, "definition": redact(definition), "inputs": inputs}
        for task in tasks
    }


def _add(prepared: PreparedTasks, entry: Labelled, settings: Settings, files: list[str]) -> list[Task]:
    """Prepare one entry, add it to `prepared`, and return its tasks."""
    name = entry.label
    if isinstance(entry.task, HeadAblation):
        alone = PreparedTasks()
        tasks = with_heads_ablated(
            entry.task, _add(alone, entry.task.task, settings, []), entry.label, settings.options
        )
        prepared.harness_names |= alone.harness_names
    elif isinstance(entry.task, Measure):
        measure = entry.task
        if isinstance(measure, Choices | TargetLoss):
            measure = copy.copy(measure)
            measure._prompting = measure._prompting.under(vars(settings.harness))
        tasks = prepare_tasks(measure, entry.label, settings.options)
    elif callable(entry.task):
        function = Function(entry.task)
        [task] = prepare_tasks(function, entry.label, settings.options, code=function.code)
        tasks = [replace(task, is_function=True)]
    else:
        loaded = entry.task.load()
        tasks, name = list(loaded.tasks.values()), name or loaded.name
        prepared.sections |= {
            task.label: loaded.sections[task_name] for task_name, task in loaded.tasks.items()
        }
        prepared.harness_names |= {task_name for task_name, task in loaded.tasks.items() if not task.is_group}
    tasks[-1] = replace(tasks[-1], info=replace(tasks[-1].info, files=files))
    prepared.tasks += tasks
    prepared.names.append(name or tasks[-1].label)
    return tasks
