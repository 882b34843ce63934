"""A Dataset's tasks as a reader sees them: each with one metric, and members under their group."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import xarray as xr

from stepgrid.analysis._inputs import error_name
from stepgrid.analysis.curves import mean_of_tasks
from stepgrid.results import ModelResults, by_model, main_metrics, members_by_group, usual_group_of


class Outline:
    """A group that has no score of its own is given the mean of its members' scores.

    Attributes:
        metrics: By task or group, the one that it is judged by.
        members: By each task or group that is in no group.
        models: Each one's results.
        means: For each model, the means of each such group, laid out like its results.
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self.metrics = main_metrics(dataset)
        self.models = list(by_model(dataset))
        unfinished = {task for model in self.models for task in _unfinished_tasks(model.dataset)}
        tasks = [task for task in dataset["task"].values if task in self.metrics or task in unfinished]
        self.members = _folded(tasks, members_by_group(dataset))
        self.means: list[ModelResults] = []
        for group, members in self.members.items():
            metrics = {self.metrics[member] for member in members if member in self.metrics}
            if group not in self.metrics and len(metrics) == 1:
                self.metrics[group] = metrics.pop()
                self.means += [self._mean_of(group, model) for model in self.models]

    @property
    def averaged(self) -> set[str]:
        """The groups that are in `means`."""
        return {mean.dataset["task"].item() for mean in self.means}

    def parts(self) -> Iterator[ModelResults]:
        """Between them, they have each task and group of each model once."""
        averaged = list(self.averaged)
        for model in self.models:
            yield model._replace(dataset=model.dataset.drop_sel(task=averaged, errors="ignore"))
        yield from self.means

    def _mean_of(self, group: str, model: ModelResults) -> ModelResults:
        metric, results = self.metrics[group], model.dataset
        names = [metric, error_name(results, metric), "n_items", "status"]
        members = results[[name for name in names if name in results]].sel(task=self.members[group]).compute()
        mean = mean_of_tasks(members)
        # Where a member is not part of the grid, the mean will never be known, and so is not pending.
        status = mean["status"].where((members["status"] != "absent").all("task"), "absent")
        mean = mean.assign(status=status).expand_dims(task=[group], axis=-1)
        return model._replace(dataset=mean.assign_coords(chance=("task", [mean["chance"].item()])))


def _unfinished_tasks(model: xr.Dataset) -> list[str]:
    is_unfinished = np.isin(model["status"].values, ["failed", "pending"])
    return model["task"].values[is_unfinished.any((0, 1, 2, 3))].tolist()


def _folded(tasks: list[str], groups: dict[str, list[str]]) -> dict[str, list[str]]:
    # A group within a group has the fewer members, and so gives way to the outer one.
    smallest_first = sorted(groups, key=lambda group: len(groups[group]))
    group_of = {member: group for group in smallest_first for member in groups[group]}
    by_group = defaultdict(list)
    for task in tasks:
        by_group[group_of.get(task) or usual_group_of(task)].append(task)
    folded: dict[str, list[str]] = {task: [] for task in by_group.pop(None, [])}
    for group, members in by_group.items():
        if group in folded or len(members) > 1:
            folded[str(group)] = members
        else:
            folded[members[0]] = []
    return folded
