"""`findings`: a verdict on each task, and the sentence that sums them up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import counted, listing, nearest
from stepgrid.analysis._inputs import (
    chance_level,
    direction,
    is_a_skill,
    name_of_model,
    scores_in,
    selected_in_full,
)
from stepgrid.analysis.curves import decline
from stepgrid.analysis.judging._divergence import Divergence, divergences_of
from stepgrid.analysis.judging._models import judge_tasks
from stepgrid.analysis.judging._outline import Outline
from stepgrid.analysis.judging._verdicts import Finding, Verdict
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED
from stepgrid.results import RUN

CLEAR_DECLINE = 4  # In standard errors. The best of many checkpoints owes two or three to luck.
_DECLINE_COLUMNS = [*RUN, "task", "metric", "best_step", "best", "last_step", "last", "drop", "z"]


def findings(dataset: xr.Dataset, **selectors: Any) -> "Findings":
    """Whether and when each task was learned, by its main metric. These are the report's verdicts.

    Args:
        **selectors: Labels and hyperparameters, such as `size="70m"`.
    """
    if "status" not in dataset:
        raise InputError("This Dataset has no status. Give one from `open_results` or `evaluate`, whole.")
    return Findings(Outline(selected_in_full(dataset, [], selectors)))


@dataclass(frozen=True)
class TaskFinding:
    """What the models' scores show of one task or group.

    Attributes:
        direction: 1 if higher is better, -1 if lower is, and 0 for a bias or where it is not known.
        by_model: A `Finding` for each model, by a name such as "pythia 70m".
        members: Of a group, in order of learning.
    """

    name: str
    metric: str
    direction: int
    chance: float
    by_model: Mapping[str, Finding]
    members: Sequence["TaskFinding"] = ()

    @property
    def best_models(self) -> list[str]:
        """The one that ends best, or those that tie for it. None does if the metric has no direction."""
        ends = {
            name: self.direction * each.last for name, each in self.by_model.items() if np.isfinite(each.last)
        }
        best = max(ends.values(), default=np.nan) if self.direction else np.nan
        return sorted(
            (name for name in ends if ends[name] == best), key=lambda name: place_of(self.by_model[name])
        )

    @property
    def finding(self) -> Finding:
        """The task's own, which is that of the model that ends best."""
        if self.best_models:
            return self.by_model[self.best_models[0]]
        # No model stands for the others, so it takes the verdict of one that has scores, and none of them.
        first, *others = sorted(
            self.by_model.values(), key=lambda each: (np.isnan(each.last), place_of(each))
        )
        is_alone = all(other.verdict == Verdict.NOT_EVALUATED for other in others)
        return first if is_alone else Finding(first.verdict, first.reason, first.step)

    @property
    def is_judged(self) -> bool:
        return self.finding.verdict not in (Verdict.NOT_JUDGED, Verdict.NOT_EVALUATED)


def place_of(finding: Finding) -> tuple[int, float]:
    """What findings are sorted by: their verdict, and then their step."""
    return list(Verdict).index(finding.verdict), np.inf if finding.step is None else finding.step


class Findings:
    """What `findings` returns. `found["piqa"]` is the `TaskFinding` of any task, group or member.

    Attributes:
        tasks: Those that are in no group, and the groups, in order of learning.
        divergences: Each run, task and metric that ends in a value that is not finite.
        declines: A table of the other runs that end clearly worse than their best, as `decline` has them.
    """

    def __init__(self, outline: Outline) -> None:
        self.divergences = [each for model in outline.models for each in _divergences(model.dataset, outline)]
        self._by_name = _judged(outline, self.divergences)
        for group, members in outline.members.items():
            self._by_name[group] = _with_members(self._by_name[group], self._in_order(members))
        self.tasks = self._in_order(list(outline.members))
        self.declines = _declines(outline, self.divergences)

    def __getitem__(self, task: str) -> TaskFinding:
        if task not in self._by_name:
            raise InputError(f"There is no finding for {task!r}. {nearest(task, list(self._by_name))}")
        return self._by_name[task]

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"{task.name}: {task.finding}" for task in self.tasks)])

    def to_frame(self) -> pd.DataFrame:
        """A row for each task and model. `is_best` marks the one whose verdict is the task's."""
        rows = [
            {
                "task": task.name,
                "group": "" if task is top else top.name,
                "metric": task.metric,
                "model": model,
            }
            | {"is_best": [model] == task.best_models[:1], "chance": task.chance}
            | asdict(finding)
            | {"verdict": str(finding.verdict)}
            for top in self.tasks
            for task in [top, *top.members]
            for model, finding in task.by_model.items()
        ]
        return pd.DataFrame(rows)

    @property
    def headline(self) -> str:
        """It counts a group as one task, and its members as none."""
        judged = [task for task in self.tasks if task.is_judged]
        counts = Counter(task.finding.verdict for task in self.tasks)
        learned = [task for task in judged if task.finding.is_learned]
        if not judged:
            return "No task is judged, since none has a score that training should raise or lower."
        if counts[Verdict.CANNOT_TELL] == len(judged):
            which = "the task" if len(judged) == 1 else f"any of the {len(judged):,} tasks"
            return f"One cannot tell whether {which} was learned."
        verb = "was" if 1 in (len(learned), len(judged)) else "were"
        claim = f"{len(learned):,} of {counted(len(judged), 'task')} {verb} learned{_when(learned)}."
        is_a_contest = any(task.best_models and len(task.by_model) > 1 for task in judged)
        others = {
            "{} diverged.": counts[Verdict.DIVERGED],
            "For {}, one cannot tell.": counts[Verdict.CANNOT_TELL],
            "The count leaves out {} that cannot be judged.": len(self.tasks) - len(judged),
        }
        return " ".join(
            [
                f"In the model that ends best on each task, {claim}" if is_a_contest else claim,
                *(sentence.format(counted(count, "task")) for sentence, count in others.items() if count),
            ]
        )

    def _in_order(self, names: Sequence[str]) -> list[TaskFinding]:
        tasks = (self._by_name[name] for name in names)
        return sorted(tasks, key=lambda task: (place_of(task.finding), task.name))


def _when(learned: Sequence[TaskFinding]) -> str:
    """The tasks are in order of learning."""
    if early := [task for task in learned if task.finding.verdict == Verdict.ALREADY]:
        which = "" if len(early) == len(learned) else f"{len(early):,} of them "
        return f", {which}already at the first checkpoint"
    steps = [task.finding.step for task in learned]
    if not learned or None in steps or any(task.finding.is_upper_bound for task in learned):
        return ""
    if len(learned) == 1:
        name = "" if learned[0].name == UNNAMED else f": {learned[0].name}"
        return f"{name}, from step {steps[0]:,}"
    earliest = [task.name for task in learned if task.finding.step == steps[0]]
    names = " and ".join(earliest) if len(earliest) == 2 else listing(earliest, 3)
    return f", the earliest being {names}, from step {steps[0]:,}"


def _by_metric(part: xr.Dataset, outline: Outline) -> Iterator[tuple[str, xr.Dataset]]:
    """Its tasks, by their main metric. Those that have none come under an empty name."""
    listed = {task for top, members in outline.members.items() for task in [top, *members]}
    tasks = defaultdict(list)
    for task in filter(listed.__contains__, part["task"].values):
        tasks[outline.metrics.get(task, "")].append(task)
    return ((metric, part.sel(task=names)) for metric, names in tasks.items())


def _divergences(model: xr.Dataset, outline: Outline) -> Iterator[Divergence]:
    for main, tasks in _by_metric(model, outline):
        yield from divergences_of(tasks, main)
        for metric in (name for name in scores_in(tasks) if name != main):
            has_it = tasks[metric].notnull().any([*RUN, "step"]).values
            yield from divergences_of(tasks.isel(task=has_it), metric) if has_it.any() else ()


def _judged(outline: Outline, divergences: Sequence[Divergence]) -> dict[str, TaskFinding]:
    group_of = {member: group for group in outline.averaged for member in outline.members[group]}
    diverged: dict[str, dict[str, list[Divergence]]] = defaultdict(lambda: defaultdict(list))
    for each in divergences:
        if each.metric == outline.metrics.get(each.task, ""):
            for task in {each.task, group_of.get(each.task, each.task)}:
                diverged[each.model][task].append(each)
    by_model: dict[str, dict[str, Finding]] = defaultdict(dict)
    directions, chances = dict[str, int](), dict[str, float]()
    for part in outline.parts():
        name = name_of_model(part.dataset)
        for metric, tasks in _by_metric(part.dataset, outline):
            up = direction(tasks, metric) * is_a_skill(metric) if metric else 0
            levels = np.broadcast_to(chance_level(tasks, metric), tasks.sizes["task"])
            for (task, finding), chance in zip(
                judge_tasks(tasks, metric, up, diverged[name]), levels, strict=True
            ):
                by_model[task][name], directions[task] = finding, up
                chances[task] = chance if finding.first_step is not None else chances.get(task, np.nan)
    unscored = {name_of_model(model.dataset): Finding(Verdict.NOT_EVALUATED) for model in outline.models}
    return {
        task: TaskFinding(
            task,
            outline.metrics.get(task, ""),
            directions.get(task, 0),
            float(chances.get(task, np.nan)),
            by_model.get(task, unscored),
        )
        for task in dict.fromkeys([*by_model, *outline.members])
    }


def _with_members(group: TaskFinding, members: Sequence[TaskFinding]) -> TaskFinding:
    """A model that has scores of some members has been evaluated, even if they make no mean."""
    by_model = dict(group.by_model)
    for model in (name for name, finding in by_model.items() if finding.verdict == Verdict.NOT_EVALUATED):
        verdicts = {member.by_model[model].verdict for member in members} - {Verdict.NOT_EVALUATED}
        if verdicts in ({Verdict.NOT_JUDGED}, {Verdict.DIVERGED}):
            by_model[model] = Finding(verdicts.pop())
        elif verdicts:
            by_model[model] = Finding(Verdict.CANNOT_TELL, "its members have no step and metric in common")
    return replace(group, by_model=by_model, members=members)


def _declines(outline: Outline, divergences: Sequence[Divergence]) -> pd.DataFrame:
    diverged, rows = {each[:5] for each in divergences}, []
    for model in outline.models:
        for metric, tasks in _by_metric(model.dataset, outline):
            if metric and is_a_skill(metric) and direction(tasks, metric):
                drops = decline(tasks, metric).reset_coords(drop=True).to_dataframe().reset_index()
                clear = drops[drops["z"] > CLEAR_DECLINE].assign(metric=metric)[_DECLINE_COLUMNS]
                rows += [row for row in clear.itertuples(index=False) if row[:5] not in diverged]
    return pd.DataFrame(rows, columns=_DECLINE_COLUMNS).sort_values("z", ascending=False, ignore_index=True)
