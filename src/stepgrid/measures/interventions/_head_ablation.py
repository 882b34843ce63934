"""What each head does for a task: the task is run again with one head ablated at a time."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self

import pandas as pd

from stepgrid._support import digest, one_of
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.interventions._ablation import (
    Ablation,
    Text,
    checked_text,
    read_text_for_means,
    require_heads,
)
from stepgrid.results import is_score


class Subtask(Protocol):
    """A task that is run from within a measure. Each run is set up afresh, as a cell of its own would be."""

    def describe(self) -> Description: ...

    def check(self, checkpoint: LoadedCheckpoint) -> None: ...

    def run(self, checkpoint: LoadedCheckpoint, rows_read: list[list[int]] | None = None) -> Any: ...

    def grade(self, output: Any) -> Result: ...

    def combine(self, members: Sequence[Result]) -> Result: ...


class HeadAblation(Measure):
    """The change in a task's metrics when each head is ablated alone, under the label `TASK/heads`.

    `open_arrays` has each metric's change, ablated minus intact, over `layer` and `head`. The Dataset has the
    intact metrics.

    Args:
        task: Anything that goes in `tasks`, such as "blimp" or `TextLoss("wiki.txt")`.
        to: "mean" or "zero", as in `Ablate`.
        text: What the mean is taken over, as in `Ablate`. By default, the texts that the task scores. Each
            member of a group then has its own.
    """

    version = 1
    prepared: Text | None
    _subtask: Subtask

    def __init__(self, task: Any, to: str = "mean", text: Any = None) -> None:
        if isinstance(task, HeadAblation | list | tuple):
            raise InputError(
                "HeadAblation takes one task or group. Give each task a HeadAblation of its own."
            )
        self.task, self._to, self._text = task, one_of("mean", "zero")("to", to), checked_text(text, to)
        self._is_member = False

    def __repr__(self) -> str:
        return f"HeadAblation({self.task!r})"

    def of(self, subtask: Subtask, *, is_member: bool) -> Self:
        """A sweep prepares the task, and calls this for it and for each of its members."""
        bound = copy.copy(self)
        bound.task, bound._subtask, bound._is_member = subtask.describe().label, subtask, is_member
        return bound

    def prepare(self) -> Text | None:
        return read_text_for_means(self._text)

    def describe(self) -> Description:
        of_task, text = self._subtask.describe(), self._text
        text_name = text.stem if isinstance(text, Path) else text and digest(text)[:8]
        settings = {"to": self._to, "mean_over": text_name}
        return replace(
            of_task,
            label=f"{of_task.label}/heads",
            settings={**of_task.settings, **settings},
            defaults={**of_task.defaults, "to": "mean"},
            content=[of_task.content, self.prepared, self._is_member],
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        require_heads(checkpoint.config)
        self._subtask.check(checkpoint)

    def run(self, checkpoint: LoadedCheckpoint) -> tuple[list[tuple[int, int]], list[Any]]:
        places = checkpoint.places
        rows_read: list[list[int]] = []
        layers = places.layers_with("head") or [0]  # With none, `n_heads` says why.
        heads = [(layer, head) for layer in layers for head in range(places.n_heads(layer))]
        takes_own_text = self._to == "mean" and self.prepared is None
        intact = self._subtask.run(checkpoint, rows_read if takes_own_text else None)
        if takes_own_text and not rows_read:
            raise InputError(
                f"{self.task} gives the scorer no text to take a mean over. Give text=, or to='zero'."
            )
        ablation = Ablation(checkpoint, [("head", layer) for layer in layers], self.prepared or rows_read)
        edits = [ablation.of_heads(layer, [head]) for layer, head in heads]
        return heads, [intact, *checkpoint.under_each(edits, lambda: self._subtask.run(checkpoint))]

    def grade(self, output: tuple[list[tuple[int, int]], list[Any]]) -> Result:
        heads, outputs = output
        return self._result(heads, list(map(self._subtask.grade, outputs)))

    def combine(self, members: Mapping[str, Result]) -> Result:
        """The group's own rule is applied once for each head."""
        details: list[Any] = [member.details for member in members.values()]
        by_head = zip(*(each["results"] for each in details), strict=True)
        results = [self._subtask.combine([Result(**fields) for fields in of_head]) for of_head in by_head]
        return self._result(details[0]["heads"], results)

    def _result(self, heads: Sequence[Sequence[int]], results: Sequence[Result]) -> Result:
        """The first of the results is the intact model's."""
        intact = dict(results[0].metrics or {})
        index = pd.MultiIndex.from_tuples(list(map(tuple, heads)), names=["layer", "head"])
        ablated = pd.DataFrame([result.metrics for result in results[1:]], index)
        scores = list(filter(is_score, intact))
        changes = (ablated.reindex(columns=scores) - pd.Series(intact)[scores]).to_xarray()
        arrays = {
            name: changes[name].assign_attrs(signed=True, long_name=f"change in {name}") for name in scores
        }
        if not self._is_member:
            return Result(intact, arrays=arrays)
        for_group = [{"metrics": result.metrics, "details": result.details} for result in results]
        as_exported = {f"{name},none": value for name, value in intact.items()}
        return Result(intact, arrays=arrays, details=as_exported | {"heads": heads, "results": for_group})
