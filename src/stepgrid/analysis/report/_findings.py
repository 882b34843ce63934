"""What the report says of each task: whether it was learned, when, and whether it then declined."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from stepgrid.analysis._inputs import chance_level, mean_over_seeds, name_of_model, standard_error
from stepgrid.analysis.curves import decline, emergence, outlier_runs
from stepgrid.results import ModelResults, checkpoint_name, members_by_group, usual_group_of

CLEAR_GAIN, CLEAR_DECLINE = 3, 4  # In standard errors.
_NOT_SKILLS = ("pct_stereotype", "likelihood_diff")  # A bias is not something that a model learns or loses.


class Outcome(NamedTuple):
    """Of one model's mean over seeds."""

    model: str
    first: float
    last: float
    is_learned: bool
    emerged_at: float  # NaN if it was not learned, or fell back.


@dataclass
class TaskFindings:
    """A group that has no score of its own has only a name and members."""

    name: str
    metric: str = ""
    chance: float = np.nan
    direction: int = 0  # 1 if higher is better, -1 if lower, and 0 if that is unknown or it is no skill.
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # By model.
    members: list["TaskFindings"] = field(default_factory=list)

    @property
    def best(self) -> Outcome | None:
        """The model that ends best or, with no direction, the last one."""
        return max(
            reversed(self.outcomes.values()), key=lambda outcome: self.direction * outcome.last, default=None
        )

    @property
    def is_learned(self) -> bool:
        return any(outcome.is_learned for outcome in self.outcomes.values())

    @property
    def learned_members(self) -> list["TaskFindings"]:
        return [member for member in self.members if member.is_learned]

    @property
    def emerged_at(self) -> float:
        """In the earliest model. Infinite for never."""
        return min(
            (outcome.emerged_at for outcome in self.outcomes.values() if outcome.emerged_at >= 0),
            default=np.inf,
        )


class Findings:
    """Each task is judged by its main metric."""

    def __init__(self, dataset: xr.Dataset, main: Mapping[str, str], models: Sequence[ModelResults]) -> None:
        self._by_name = {task: TaskFindings(task, metric) for task, metric in main.items()}
        self.declines: list[tuple[str, Any]] = []
        self.outliers: list[tuple[str, str, str, float, float]] = []
        for metric, model in product(dict.fromkeys(main.values()), models):
            self._add(model.dataset.sel(task=[task for task in main if main[task] == metric]), metric)
        self.declines.sort(key=lambda pair: -pair[1].z)
        self.outliers.sort(key=lambda row: -abs(row[-1]))
        self.tasks = self._folded(members_by_group(dataset))

    def _add(self, model: xr.Dataset, metric: str) -> None:
        outliers = outlier_runs(model, metric).itertuples()
        self.outliers += [(checkpoint_name(row), row.task, metric, row.value, row.z) for row in outliers]
        higher_is_better = None if metric in _NOT_SKILLS else model[metric].attrs.get("higher_is_better")
        direction = 0 if higher_is_better is None else 1 if higher_is_better else -1
        if direction:
            drops = decline(model, metric).reset_coords(drop=True).to_dataframe().reset_index()
            self.declines += [(metric, row) for row in drops[drops["z"] > CLEAR_DECLINE].itertuples()]
        model = model.isel(family=0, size=0)
        name, means = name_of_model(model), mean_over_seeds(model[metric])
        errors = standard_error(model, metric)
        errors = means * np.nan if errors is None else errors.mean("seed")
        chances = np.broadcast_to(chance_level(model, metric), model.sizes["task"])
        baselines, steps = _baselines_and_emergence(means.to_dataset(name=metric), metric, chances, direction)
        columns = model["task"].values, means.values.T, errors.values.T, chances, baselines, steps
        for task, curve, error, chance, baseline, step in zip(*columns, strict=True):
            known = ~np.isnan(curve)
            if not known.any():
                continue
            curve, error = curve[known], error[known]
            is_learned = _is_learned(curve, error, baseline, direction, has_emerged=step >= 0)
            found = self._by_name[task]
            found.chance, found.direction = chance, direction
            found.outcomes[name] = Outcome(
                name, curve[0], curve[-1], is_learned, step if is_learned else np.nan
            )

    def _folded(self, groups: Mapping[str, list[str]]) -> list[TaskFindings]:
        """Those that were learned come first, the earliest at the top. Members go under their group."""
        # A group within a group has the fewer members, and so gives way to the outer one.
        smallest_first = sorted(groups, key=lambda group: len(groups[group]))
        group_of = {member: group for group in smallest_first for member in groups[group]}
        members = defaultdict(list)
        for task in sorted(self._by_name.values(), key=_place):
            members[group_of.get(task.name) or usual_group_of(task.name)].append(task)
        tops = {task.name: task for task in members.pop(None, [])}
        for group, tasks in members.items():
            if group in tops or len(tasks) > 1:
                tops.setdefault(str(group), TaskFindings(str(group))).members = tasks
            else:
                tops[tasks[0].name] = tasks[0]
        return sorted(tops.values(), key=_place)


def _place(task: TaskFindings) -> tuple[bool, float, bool, str]:
    return not task.is_learned, task.emerged_at, not task.learned_members, task.name


def _baselines_and_emergence(
    means: xr.Dataset, metric: str, chances: np.ndarray, direction: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each task's baseline, which is chance or else NaN for its first score, and its step of emergence.

    Some tasks favour an untrained model, as when the right answer is the shorter. Measured from chance they
    would emerge at step 0, so they are measured from their first score.
    """

    def steps_from(chance: float | None) -> np.ndarray:
        return emergence(means, metric, chance=chance, higher_is_better=direction >= 0)["step"].values

    steps = steps_from(None)
    has_head_start = (steps <= 1) & ~np.isnan(chances)  # Step 1 comes before any learning too.
    if not has_head_start.any():
        return chances, steps
    return np.where(has_head_start, np.nan, chances), np.where(has_head_start, steps_from(np.nan), steps)


def _is_learned(
    curve: np.ndarray, errors: np.ndarray, baseline: float, direction: int, *, has_emerged: bool
) -> bool:
    """Whether its best is clearly better than the baseline or, if that is NaN, than its first value."""
    best = np.argmax(direction * curve)
    start, start_error = (curve[0], errors[0]) if np.isnan(baseline) else (baseline, 0)
    error = np.hypot(errors[best], np.nan_to_num(start_error))
    if np.isnan(error):
        return bool(direction and has_emerged)
    return bool(direction * (curve[best] - start) > CLEAR_GAIN * error)
