"""Work that several of a job's tasks share. It is done at the turn of the first of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from stepgrid.measures.private_api import (
    Task,
    bundles_of,
    read_together,
    readers_of_one_text,
    score_together,
)
from stepgrid.runtime import SharedModel
from stepgrid.sweep._inputs import Inputs


@dataclass(frozen=True)
class SharedWork:
    tasks: Sequence[Task]
    do: Callable[[], None]

    def shares_of(self, seconds: float) -> dict[str, float]:
        """Each task's part of the time, by its label."""
        sizes = {task.label: task.n_texts or 1 for task in self.tasks}
        return {label: seconds * size / sum(sizes.values()) for label, size in sizes.items()}


def shared_work(tasks: Sequence[Task], shared: SharedModel, inputs: Inputs) -> dict[str, SharedWork]:
    """By the label of the first task."""
    if inputs.job.given_up:  # One of the tasks has cost a worker, and must not take others with it.
        return {}
    work = [
        SharedWork(own, partial(score_together, own, shared)) for own in bundles_of(tasks) if len(own) > 1
    ]
    for own in readers_of_one_text([task for task in tasks if inputs.can_run(task)]):
        references = {task.label: inputs.reference_model(task) for task in own}
        work.append(SharedWork(own, partial(read_together, own, shared, references)))
    return {each.tasks[0].label: each for each in work}
