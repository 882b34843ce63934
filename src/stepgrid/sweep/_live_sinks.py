"""Where results also go when their number is not known in advance: a line for each, and the trackers."""

from collections.abc import Iterable, Sequence

from stepgrid._support import printable, reason, warn
from stepgrid.errors import StorageError
from stepgrid.results import CellResult, Tracker, main_metric_among, scalars_by_run
from stepgrid.sweep._workload import JobResult


class LineSink:
    """A group that has a score of its own stands for its members."""

    def __init__(self, metric: str | None = None) -> None:
        """By default, each task's main metric is shown."""
        self._metric = metric

    def receive(self, result: JobResult) -> None:
        members = {member for cell in result.cells if cell.metrics for member in cell.task.members}
        for cell in (cell for cell in result.cells if cell.task.label not in members):
            print(
                printable(f"{result.spec.name}  {cell.task.label}  {_outcome(cell, self._metric)}"),
                flush=True,
            )


def _outcome(cell: CellResult, wanted: str | None) -> str:
    if not cell.is_done:
        return "failed: " + cell.error.strip().partition("\n")[0]
    metric = wanted if wanted in cell.metrics else main_metric_among(cell.metrics)
    return f"{metric} {cell.metrics[metric]:.5g}" if metric else "done"


class TrackerSink:
    """The store has every result, so a tracker that fails is dropped and the watch goes on."""

    def __init__(self, trackers: Sequence[Tracker]) -> None:
        self._trackers, self._working = trackers, list(trackers)

    def receive(self, result: JobResult) -> None:
        self.send(result.cells)

    def send(self, cells: Iterable[CellResult]) -> None:
        for run, scalars in scalars_by_run(cells).items() if self._working else ():
            for tracker in list(self._working):
                try:
                    tracker.add(run, scalars)
                except StorageError as error:
                    self._working.remove(tracker)
                    warn(
                        f"{reason(error)} Results are still stored, and `stepgrid export` can send them "
                        "later."
                    )

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()
