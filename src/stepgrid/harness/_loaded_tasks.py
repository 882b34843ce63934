"""What one request to lm-eval gives, and keeping that on disk so that the next sweep need not load it."""

import json
import os
import sys
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from stepgrid._support import read_prepared, write_prepared
from stepgrid.harness._grades import Summariser, to_json
from stepgrid.harness._group import GroupDefinition, HarnessGroup
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._sources import Sources, own_files, state_of
from stepgrid.harness._vectorized_task import VectorizedItems, VectorizedTask
from stepgrid.measures import AnswerKey, Description, Options
from stepgrid.tasks import Task, prepare_tasks

_ARRAYS = ("requests", "offsets", "choice_lengths")


@dataclass
class LoadedTasks:
    """Each dict is keyed by lm-eval's name. Members come before the groups that need them."""

    name: str | None  # Of what was asked for, unless that is a file or a config.
    labels: dict[str, str]
    notices: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # The user's YAML and data that were read.
    tasks: dict[str, Task] = field(default_factory=dict)
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # Its entries in a results file.
    vectorized: dict[str, VectorizedTask] = field(default_factory=dict)
    groups: list[GroupDefinition] = field(default_factory=list)

    def add_vectorized_task(
        self, name: str, vectorized: VectorizedTask, key: str, item_text: bytes | None, options: Options
    ) -> None:
        self.vectorized[name] = vectorized
        [task] = prepare_tasks(vectorized, self.labels[name], options, key=key)
        self.tasks[name] = replace(task, item_text=item_text)

    def add_group(self, group: GroupDefinition, options: Options) -> None:
        leaves = [self.tasks[name] for name in group.leaves]
        of_leaves = [self.sections[name] for name in group.leaves]
        sizes = [section["n-samples"]["effective"] for section in of_leaves]
        measure = HarnessGroup(group, {name: self.tasks[name].info for name in group.leaves}, sizes)
        [task] = prepare_tasks(measure, self.labels[group.name], options, members=leaves)
        sections = {
            "group_subtasks": [self.labels[name] for name in group.children],
            "versions": group.version,
            "higher_is_better": {
                name: higher for section in of_leaves for name, higher in section["higher_is_better"].items()
            },
        }
        if isinstance(shots := task.info.settings["num_fewshot"], int):
            sections["n-shot"] = shots
        if group.rules:
            sections["groups"] = True
        self.tasks[group.name], self.sections[group.name] = task, sections
        self.groups.append(group)


class TaskCache:
    """The entry for one request, under one label and one set of options."""

    def __init__(self, given: Any, label: str | None, options: Options, harness: HarnessOptions) -> None:
        self._options = options
        deciding = asdict(replace(options, batch_size=None)), asdict(harness)
        surroundings = sys.version, os.environ.get("HF_DATASETS_CACHE")
        try:
            self._key = json.dumps(["tasks", given, label, *deciding, surroundings], default=os.fspath)
        except (TypeError, ValueError):  # A config can hold a function.
            self._key = ""

    def read(self) -> LoadedTasks | None:
        if not self._key or not (entry := read_prepared(self._key)):
            return None
        facts, arrays = entry
        if any(state_of(kind, place)[0] != state for kind, place, state in facts["sources"]):
            return None
        loaded = LoadedTasks(facts["name"], facts["labels"], facts["notices"], own_files(facts["sources"]))
        for number, (name, kept) in enumerate(facts["tasks"].items()):
            answer_key = None
            if f"{number}/gold" in arrays:
                answer_key = AnswerKey(*(arrays[f"{number}/{part.name}"] for part in fields(AnswerKey)))
            parts = {part: arrays[f"{number}/{part}"] for part in _ARRAYS}
            items = VectorizedItems(kept["metrics"], kept["texts"], **parts, answer_key=answer_key)
            task = VectorizedTask(items, Summariser(**kept["summariser"]), Description(**kept["description"]))
            item_text = arrays[f"{number}/item_text"].tobytes() or None
            loaded.add_vectorized_task(name, task, kept["key"], item_text, self._options)
            loaded.sections[name] = kept["sections"]
        for group in facts["groups"]:
            loaded.add_group(GroupDefinition.from_dict(group), self._options)
        return loaded

    def write(self, loaded: LoadedTasks, sources: Sources) -> None:
        """Nothing is kept unless all can be."""
        is_all_vectorized = len(loaded.vectorized) + len(loaded.groups) == len(loaded.tasks)
        has_own_rule = any(callable(rule.aggregation) for group in loaded.groups for rule in group.rules)
        if not (self._key and is_all_vectorized and sources.are_all_known) or has_own_rule:
            return
        tasks, arrays = {}, dict[str, Any]()
        for number, (name, vectorized) in enumerate(loaded.vectorized.items()):
            items = vectorized.items
            parts = {part: getattr(items, part) for part in _ARRAYS}
            if items.answer_key:
                parts |= vars(items.answer_key)
            parts["item_text"] = np.frombuffer(loaded.tasks[name].item_text or b"", np.uint8)
            arrays |= {f"{number}/{part}": array for part, array in parts.items()}
            tasks[name] = {
                "key": loaded.tasks[name].info.key,
                "metrics": items.metrics,
                "texts": items.texts,
                "summariser": vars(vectorized.summariser),
                "description": vars(vectorized.describe()),
                "sections": loaded.sections[name],
            }
        facts = {
            "sources": [[*source, state] for source, state in sources.states.items()],
            "name": loaded.name,
            "labels": loaded.labels,
            "notices": loaded.notices,
            "tasks": tasks,
            "groups": list(map(asdict, loaded.groups)),
        }
        write_prepared(self._key, json.loads(to_json(facts)), arrays)
