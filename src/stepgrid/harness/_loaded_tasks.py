"""What one request to lm-eval gives: tasks that are ready to run, and the groups that combine them."""

from dataclasses import dataclass, field, replace
from typing import Any

from stepgrid.harness._group import GroupDefinition, HarnessGroup
from stepgrid.harness._stock import StockTask
from stepgrid.measures.private_api import Options, Task, prepare_tasks


@dataclass
class LoadedTasks:
    """Each dict is keyed by lm-eval's name. Members come before the groups that need them."""

    name: str | None  # Of what was asked for, unless that is a file or a config.
    labels: dict[str, str]
    notices: list[str] = field(default_factory=list)
    tasks: dict[str, Task] = field(default_factory=dict)
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # Its entries in a results file.
    stock: dict[str, StockTask] = field(default_factory=dict)
    groups: list[GroupDefinition] = field(default_factory=list)

    def add_stock_task(
        self, name: str, stock: StockTask, key: str, item_text: bytes | None, options: Options
    ) -> None:
        self.stock[name] = stock
        [task] = prepare_tasks(stock, self.labels[name], options, key=key)
        self.tasks[name] = replace(task, item_text=item_text)

    def add_group(self, group: GroupDefinition, options: Options) -> None:
        leaves = [self.tasks[name] for name in group.leaves]
        of_leaves = [self.sections[name] for name in group.leaves]
        sizes = [own["n-samples"]["effective"] for own in of_leaves]
        measure = HarnessGroup(group, {name: self.tasks[name].info for name in group.leaves}, sizes)
        [task] = prepare_tasks(measure, self.labels[group.name], options, members=leaves)
        sections = {
            "group_subtasks": [self.labels[name] for name in group.children],
            "versions": group.version,
            "higher_is_better": {
                name: higher for own in of_leaves for name, higher in own["higher_is_better"].items()
            },
        }
        if isinstance(shots := task.info.settings["num_fewshot"], int):
            sections["n-shot"] = shots
        if group.rules:
            sections["groups"] = True
        self.tasks[group.name], self.sections[group.name] = task, sections
        self.groups.append(group)
