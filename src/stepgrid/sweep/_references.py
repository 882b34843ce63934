"""Which checkpoint a measure's `reference` means, for each checkpoint of a grid."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepgrid._support import nearest
from stepgrid.checkpoints import Spec
from stepgrid.measures.private_api import Reference, Task


@dataclass(frozen=True)
class NotInGrid:
    problem: str


Resolved = Spec | NotInGrid | None  # None stands for the step before a run's first.


class References:
    def __init__(self, specs: Sequence[Spec], tasks: Iterable[Task]) -> None:
        self.by_label = {task.label: task.reference for task in tasks if task.reference is not None}
        self._runs: dict[tuple[str, str, int], list[Spec]] = defaultdict(list)
        for spec in sorted(specs, key=lambda spec: spec.step) if self.by_label else ():
            self._runs[spec.run].append(spec)

    def of(self, spec: Spec) -> dict[str, Resolved]:
        """By the label of each task that has a reference."""
        return {label: self._resolve(spec, reference) for label, reference in self.by_label.items()}

    def _resolve(self, spec: Spec, reference: Reference) -> Resolved:
        run = self._runs[spec.run]
        match reference:
            case Spec():
                return reference
            case "first":
                return run[0]
            case "last":
                return run[-1]
            case "previous":
                return next((other for other in reversed(run) if other.step < spec.step), None)
        by_step = {other.short_step: other for other in run} | {other.step: other for other in run}
        return by_step.get(int(reference)) or NotInGrid(
            f"The reference, step {reference}, is not among this run's steps in the grid. "
            f"{nearest(reference, [other.step for other in run])} Or add it to the grid, or give a "
            "Checkpoint."
        )


def identify_reference(reference: Spec, version: str) -> str:
    """What a cell's provenance says of its reference. A stored cell is reused only while this matches."""
    return f"{reference.id}@{version}"
