"""An lm-eval group, aggregated by lm-eval from its members' results, whether stored or new."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from lm_eval.api.group import Group
from lm_eval.config.group import AggMetricConfig

from stepgrid._support import digest, quiet
from stepgrid.errors import RunError
from stepgrid.harness._grades import metrics_in
from stepgrid.measures import Description, LoadedCheckpoint, Measure, Result, pooled
from stepgrid.results import TaskInfo


class _GroupOfNames(Group):
    """A group that knows only its tasks' names, which is all that aggregating needs."""

    def get_all_tasks(self, recursive: bool = True) -> list[Any]:
        return [SimpleNamespace(task_name=name) for name in self.metadata["leaves"]]


@dataclass(frozen=True)
class GroupDefinition:
    """Tasks and groups are known here by lm-eval's names."""

    name: str
    alias: str | None
    version: Any
    rules: list[AggMetricConfig]
    children: list[str]
    leaves: list[str]

    @classmethod
    def of(cls, group: Any) -> "GroupDefinition":
        leaves = list(dict.fromkeys(task.task_name for task in group.get_all_tasks()))
        rules = group.aggregate_metric_list or []
        return cls(group.name, group.alias, group.version, rules, list(group.child_names), leaves)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "GroupDefinition":
        return cls(**{**fields, "rules": [AggMetricConfig(**rule) for rule in fields["rules"]]})


class HarnessGroup(Measure):
    version = 1

    def __init__(self, group: GroupDefinition, members: Mapping[str, TaskInfo], sizes: Sequence[int]) -> None:
        """`members` are the group's leaf tasks, by lm-eval's names, and `sizes` count their items."""
        self._members, self._sizes = members, sizes
        self._rules = group.rules
        self._by_size = bool(self._rules[0].weight_by_size) if self._rules else None
        self._group = _GroupOfNames(group.name, group.alias, self._rules, {"leaves": list(members)})

    def describe(self) -> Description:
        infos = list(self._members.values())
        variant = _merged([info.variant for info in infos])
        settings = _merged([info.settings for info in infos]) | variant
        rules = [{k: v for k, v in asdict(rule).items() if not callable(v)} for rule in self._rules]
        return Description(
            higher_is_better={
                name: higher for info in infos for name, higher in info.higher_is_better.items()
            },
            chance=self._chance(),
            follows=[],
            settings=settings,
            defaults={name: value for name, value in settings.items() if name not in variant},
            content=[rules],
        )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        raise RunError("A group has no scores of its own. It only combines those of its members.")

    def combine(self, members: Mapping[str, Result]) -> Result:
        entries = {name: result.details for name, result in zip(self._members, members.values(), strict=True)}
        with quiet():
            entry = self._group.aggregate(entries)
        counts = pooled([result.metrics or {} for result in members.values()], by_size=self._by_size)
        return Result(metrics_in(entry) | counts, details=entry)

    def _chance(self) -> float | None:
        chances = [info.chance for info in self._members.values()]
        if not self._rules or None in chances:
            return None
        return float(np.average(np.array(chances), weights=self._sizes if self._by_size else None))


def _merged(settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Members' settings as one. Where they differ, a digest keeps unlike mixtures apart."""
    merged = {}
    for name in dict.fromkeys(name for of_member in settings for name in of_member):
        values = [of_member[name] for of_member in settings if name in of_member]
        same = all(value == values[0] for value in values)
        merged[name] = values[0] if same else f"mixed-{digest(values)[:6]}"
    return merged
