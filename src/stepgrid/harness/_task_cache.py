"""Keeping stock tasks on disk, so that a sweep can start without loading their data or lm-eval's tasks."""

import json
import os
import sys
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from stepgrid._support import read_prepared, write_prepared
from stepgrid.harness._entries import to_json
from stepgrid.harness._grades import Summariser
from stepgrid.harness._group import GroupDefinition
from stepgrid.harness._loaded_tasks import LoadedTasks
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._sources import Sources, state_of
from stepgrid.harness._stock import StockItems, StockTask
from stepgrid.measures import Description
from stepgrid.measures.private_api import AnswerKey, Options

_ARRAYS = ("requests", "offsets", "choice_lengths")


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
        loaded = LoadedTasks(facts["name"], facts["labels"], facts["notices"])
        for number, (name, own) in enumerate(facts["tasks"].items()):
            answer_key = None
            if f"{number}/gold" in arrays:
                answer_key = AnswerKey(*(arrays[f"{number}/{part.name}"] for part in fields(AnswerKey)))
            parts = {part: arrays[f"{number}/{part}"] for part in _ARRAYS}
            items = StockItems(own["metrics"], own["texts"], **parts, answer_key=answer_key)
            stock = StockTask(items, Summariser(**own["summariser"]), Description(**own["description"]))
            loaded.add_stock_task(
                name, stock, own["key"], arrays[f"{number}/item_text"].tobytes() or None, self._options
            )
            loaded.sections[name] = own["sections"]
        for group in facts["groups"]:
            loaded.add_group(GroupDefinition.from_dict(group), self._options)
        return loaded

    def write(self, loaded: LoadedTasks, sources: Sources) -> None:
        """Nothing is kept unless all can be."""
        is_all_stock = len(loaded.stock) + len(loaded.groups) == len(loaded.tasks)
        has_own_rule = any(callable(rule.aggregation) for group in loaded.groups for rule in group.rules)
        if not (self._key and is_all_stock and sources.are_all_known) or has_own_rule:
            return
        tasks, arrays = {}, dict[str, Any]()
        for number, (name, stock) in enumerate(loaded.stock.items()):
            items = stock.items
            parts = {part: getattr(items, part) for part in _ARRAYS} | (
                vars(items.answer_key) if items.answer_key else {}
            )
            parts["item_text"] = np.frombuffer(loaded.tasks[name].item_text or b"", np.uint8)
            arrays |= {f"{number}/{part}": array for part, array in parts.items()}
            tasks[name] = {
                "key": loaded.tasks[name].info.key,
                "metrics": items.metrics,
                "texts": items.texts,
                "summariser": vars(stock.summariser),
                "description": vars(stock.describe()),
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
