"""What workers are doing at this moment, and noticing when that is taking unusually long."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import humanize

from stepgrid.sweep._workload import JobResult

# A cell is unusually slow once it has taken this many times as long as any like it, and this many seconds.
_TIMES_THE_LONGEST = 5
SLOW_AFTER = {"with others like it": 30.0, "as the first of its kind": 900.0}


@dataclass
class Activity:
    """A job that has its files. Its times are readings of one clock, or seconds since then in a report."""

    sweep: str
    checkpoint: str
    model: str
    has_started: bool = False  # If not, it is waiting for the device.
    label: str = ""  # Of the task that is running, if one is.
    on_task: float = 0.0
    on_device: float | None = None  # None once it has let the device go.

    def is_of_same_task(self, other: "Activity") -> bool:
        return (self.sweep, self.checkpoint, self.label) == (other.sweep, other.checkpoint, other.label)

    def later_by(self, seconds: float) -> "Activity":
        """Of a report."""
        on_device = None if self.on_device is None else self.on_device + seconds
        return replace(self, on_task=self.on_task + seconds, on_device=on_device)

    def report(self) -> "Activity":
        now = time.monotonic()
        on_device = None if self.on_device is None else now - self.on_device
        return replace(self, on_task=now - self.on_task, on_device=on_device)


class SlowCells:
    """Learns how long each task takes on each model, and names each cell that takes far longer, once."""

    def __init__(self, sweep: str, announce: Callable[[str], None]) -> None:
        self._sweep, self._announce = sweep, announce
        self._longest: dict[tuple[str, str], float] = {}
        self._named: set[tuple[str, str, str]] = set()

    def learn(self, result: JobResult) -> None:
        for cell in (cell for cell in result.cells if cell.is_done):
            kind = result.spec.model_name, cell.task.label
            self._longest[kind] = max(self._longest.get(kind, 0), cell.seconds or 0)
        for companion in result.companions:
            self.learn(companion)

    def check(self, reports: Iterable[Activity], worker: str = "") -> None:
        for report in reports:
            cell = report.sweep, report.checkpoint, report.label
            if report.label and cell not in self._named and (comment := self._comment_on(report, worker)):
                self._named.add(cell)
                self._announce(
                    f"{report.label} has been running on {report.checkpoint} for "
                    f"{humanize.precisedelta(round(report.on_task))}{worker and f' at {worker}'}{comment}"
                )

    def _comment_on(self, report: Activity, worker: str) -> str | None:
        remedy = "If it hangs, timeout= (--timeout) ends such a task and goes on."
        if report.sweep != self._sweep:
            usual = SLOW_AFTER["with others like it"]
            comment = f", for another sweep. If it hangs, client.restart_workers([{worker!r}]) ends it."
        elif (longest := self._longest.get((report.model, report.label))) is None:
            usual, comment = SLOW_AFTER["as the first of its kind"], f". {remedy}"
        else:
            usual = max(SLOW_AFTER["with others like it"], _TIMES_THE_LONGEST * longest)
            comment = f", though it took at most {longest:.1f} seconds on other checkpoints. {remedy}"
        return comment if report.on_task > usual else None
