"""An lm-eval group, aggregated by lm-eval from its members' results, stored or new."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import numpy as np
from lm_eval.api.group import Group

from stepgrid._support import digest
from stepgrid.harness._task import HarnessTask, renamed
from stepgrid.measures._choice_metrics import pooled
from stepgrid.measures._task import Outcome, Summary
from stepgrid.results._records import Record, TaskInfo


class _Names(Group):
    """A group that knows only its tasks' names, which is all that aggregating needs."""

    def get_all_tasks(self, recursive: bool = True) -> list[Any]:
        return [SimpleNamespace(task_name=name) for name in self.metadata["leaves"]]


class HarnessGroup(Summary):
    def __init__(self, group: Any, labels: Mapping[str, str], tasks: Mapping[str, HarnessTask]) -> None:
        leaves = [tasks[name] for name in dict.fromkeys(t.task_name for t in group.get_all_tasks())]
        self._names = [leaf.name for leaf in leaves]
        rules = group.aggregate_metric_list or []
        self._by_size = bool(rules[0].weight_by_size) if rules else None
        self._group = _Names(group.name, group.alias, rules, {"leaves": self._names})
        infos = [leaf.info for leaf in leaves]

        chance = None
        if rules and all(info.chance is not None for info in infos):
            sizes = [leaf.sections["n-samples"]["effective"] for leaf in leaves]
            chances = np.array([info.chance for info in infos])
            chance = float(np.average(chances, weights=sizes if self._by_size else None))
        how = [{k: v for k, v in asdict(rule).items() if not callable(v)} for rule in rules]
        variant = _merged([info.variant for info in infos])
        settings = _merged([info.settings for info in infos]) | variant
        self.info = TaskInfo(
            labels[group.name],
            digest(how, [info.key for info in infos]),
            settings,
            variant,
            chance,
            {name: up for info in infos for name, up in info.higher_is_better.items()},
            [info.label for info in infos],
        )
        self.sections = {
            "group_subtasks": [labels[name] for name in group.child_names],
            "versions": group.version,
            "higher_is_better": {
                m: up for leaf in leaves for m, up in leaf.sections["higher_is_better"].items()
            },
            **({"n-shot": shots} if isinstance(shots := settings["num_fewshot"], int) else {}),
            **({"groups": True} if rules else {}),
        }

    def combine(self, members: Sequence[Record]) -> Outcome:
        results = {n: json.loads(m["_harness"]) for n, m in zip(self._names, members, strict=True)}
        harness = self._group.aggregate(results)
        metrics = renamed(harness) | pooled(members, by_size=self._by_size)
        return Outcome(metrics, harness=harness, method=members[0]["_method"])


def _merged(settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Members' settings as one. Where they differ, a digest keeps unlike mixtures apart."""
    merged = {}
    for name in dict.fromkeys(name for own in settings for name in own):
        values = [own[name] for own in settings if name in own]
        same = all(value == values[0] for value in values)
        merged[name] = values[0] if same else f"mixed-{digest(values)[:6]}"
    return merged
