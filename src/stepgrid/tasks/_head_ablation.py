"""Giving `HeadAblation` its task, which may be one that only a sweep can find and prepare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from stepgrid.measures import Description, HeadAblation, LoadedCheckpoint, Options, Result
from stepgrid.results import CellResult, CheckpointLabels, TaskInfo
from stepgrid.runtime import SharedModel
from stepgrid.tasks._running import Ungraded, check_task, combine_task, grade_task, run_task
from stepgrid.tasks._task import Task, prepare_tasks


def with_heads_ablated(
    ablation: HeadAblation, tasks: Sequence[Task], label: str | None, options: Options
) -> list[Task]:
    """A task for each of these, whose members come before their groups. `label` is for the last."""
    made: dict[str, Task] = {}
    for task in tasks:
        is_member = task is not tasks[-1]
        # A cell that is never stored needs no items or samples.
        subtask = _Subtask(
            replace(task, options=replace(task.options, items=False, log_samples=False), item_text=None)
        )
        [outer] = prepare_tasks(
            ablation.of(subtask, is_member=is_member),
            f"{label}/{task.label}" if label and is_member else label,
            options,
            members=[made[member] for member in task.info.members],
            code=task.code,
        )
        made[task.label] = replace(outer, reference=task.reference, shares_code_with=[task.info.key])
    return list(made.values())


@dataclass(frozen=True)
class _Subtask:
    task: Task

    def describe(self) -> Description:
        task, info = self.task, self.task.info
        return Description(
            label=info.label,
            higher_is_better=info.higher_is_better,
            chance=info.chance,
            follows=[],
            settings=info.settings,
            defaults={name: value for name, value in info.settings.items() if name not in info.variant},
            content=info.key,
            kinds=task.kinds,
            context_length=task.context_length,
            generates=task.generates,
            grades_anywhere=task.grading != "on a main thread",
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        check_task(self.task, *_models_of(checkpoint))

    def run(
        self, checkpoint: LoadedCheckpoint, rows_read: list[list[int]] | None = None
    ) -> CellResult | Ungraded:
        """What can be graded here is graded at once, since metrics take less room than scores."""
        shared, reference = _models_of(checkpoint)
        shared.rows_read = rows_read
        try:
            outcome = run_task(self.task, _blank(self.task.info), shared, reference)
        finally:
            shared.rows_read = None
        if isinstance(outcome, Ungraded) and self.task.grading == "anywhere":
            return grade_task(self.task, outcome)
        return outcome

    def grade(self, output: Any) -> Result:
        return _result_of(grade_task(self.task, output) if isinstance(output, Ungraded) else output)

    def combine(self, members: Sequence[Result]) -> Result:
        cells = [
            replace(_blank(TaskInfo(label)), metrics=member.metrics or {}, details=member.details)
            for label, member in zip(self.task.info.members, members, strict=True)
        ]
        return _result_of(combine_task(self.task, _blank(self.task.info), cells, self.task.options))


def _models_of(checkpoint: LoadedCheckpoint) -> tuple[SharedModel, SharedModel | None]:
    reference = checkpoint._reference
    return checkpoint._shared, reference._shared if reference else None


def _blank(task: TaskInfo) -> CellResult:
    return CellResult(CheckpointLabels("", "", 0, 0), task)


def _result_of(cell: CellResult) -> Result:
    return Result(dict(cell.metrics), details=cell.details)
