"""Where results go as they arrive. Each sink gets every job's result, and knows nothing of the others."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from stepgrid._support import bar_interval, counted, listing, logger, printable, reason, warn
from stepgrid.errors import StorageError
from stepgrid.results import (
    DIMENSIONS,
    CellResult,
    Tracker,
    from_frame,
    main_metric_among,
    scalars_by_run,
    to_frame,
    to_table,
)
from stepgrid.store import Store
from stepgrid.suites import Run
from stepgrid.sweep._workload import JobResult

_TIDY_EVERY = 2000  # Checkpoints. So a store opens quickly even while a very long sweep is writing to it.


Sink = Callable[[JobResult], None]


class StoreSink:
    def __init__(
        self, store: Store, runs: Collection[Run], item_text: Mapping[tuple[str, str], bytes]
    ) -> None:
        self._store, self._runs, self._item_text, self._received = store, runs, item_text, 0

    def receive(self, result: JobResult) -> None:
        self._store.add(result.cells)
        if self._item_text:  # A drop may have taken it away with the earlier cells.
            self._store.add_item_text(self._item_text, if_missing=True)
        self._received += 1
        if self._received % _TIDY_EVERY == 0:
            self._store.tidy(self._runs)


class InBackground:
    """Has other sinks write a GPU's results on a thread, while the next checkpoint is scored.

    A CPU would gain nothing by it. A user's code can kill the process, so it is never run ahead of a write.
    """

    def __init__(self, sinks: Sequence[Sink], *, has_users_code: bool) -> None:
        self._sinks, self._has_users_code = sinks, has_users_code
        self._pool = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def receive(self, result: JobResult) -> None:
        self.wait()
        if self._has_users_code or result.cells[0].provenance.device in ("", "cpu"):
            self._write(result)
        else:
            self._writing = self._pool.submit(self._write, result)

    def wait(self) -> None:
        """It raises whatever the last write did."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._pool.shutdown()
        self.wait()

    def _write(self, result: JobResult) -> None:
        for sink in self._sinks:
            sink(result)


class Collector:
    """Keeps each cell's metrics for the Dataset, and none of its items, samples or arrays."""

    def __init__(self) -> None:
        self.columns = [name for name in to_table([]).column_names if name != "harness"]
        self.tables: list[pa.Table] = []
        self.has_bad_input = False

    def receive(self, result: JobResult) -> None:
        self.tables.append(to_table(result.cells).select(self.columns))
        self.has_bad_input |= result.has_bad_input

    def cells_after(self, finished: pd.DataFrame) -> pd.DataFrame:
        """A row for each cell: those that had finished before, and those that have been received."""
        cells = to_frame([from_frame(finished, self.columns), *self.tables])
        cells = cells.drop_duplicates(DIMENSIONS, keep="last")
        return cells.assign(order=range(len(cells)))


def log_result(result: JobResult) -> None:
    name, provenance = result.spec.name, result.cells[0].provenance
    failures: dict[str, list[str]] = {}
    for cell in result.cells:
        if cell.is_done:
            logger.debug("%s at %s took %.2f s.", cell.task.label, name, cell.seconds)
        else:
            failures.setdefault(cell.error, []).append(cell.task.label)
    for error, labels in failures.items():
        logger.warning("%s failed at %s: %s", listing(labels, 3), name, error)
    if done := sum(cell.is_done for cell in result.cells):
        place = f"{provenance.host} ({provenance.device})"
        logger.info("Finished %s of %s on %s.", counted(done, "cell"), name, place)


class WarningSink:
    """Passes on what workers had to say, each thing once."""

    def __init__(self, *, has_store: bool) -> None:
        self._has_store = has_store
        self._given: set[str] = set()
        self._hosts: dict[bool, str] = {}  # One that chose a GPU for itself, and one that chose the CPU.

    def receive(self, result: JobResult) -> None:
        notices = list(result.notices)
        if not self._has_store:
            notices += filter(None, map(_notice_of_lost_outputs, result.cells))
        if result.spec.device is None and (place := result.cells[0].provenance).device:
            self._hosts.setdefault(place.device != "cpu", place.host)
        if len(self._hosts) == 2:
            notices.append(
                f"A worker on {self._hosts[False]} has no GPU and is scoring on its CPU, unlike one on "
                f"{self._hosts[True]}. Give the grid device='cuda' to set such workers aside."
            )
        for notice in notices:
            self.give(notice)

    def give(self, notice: str) -> None:
        if notice not in self._given:
            self._given.add(notice)
            warn(notice)


def _notice_of_lost_outputs(cell: CellResult) -> str | None:
    if cell.arrays is not None:
        return (
            f"{cell.task.label} returned arrays, which were not kept. Give an output_dir, and use "
            "open_arrays."
        )
    if set(cell.metrics) == {"n_items"}:
        return (
            f"{cell.task.label} returned a table, which was not kept. Give an output_dir, and use open_items."
        )
    return None


class ProgressBar:
    """Counts cells, on standard error. In a log file it writes only now and then."""

    def __init__(self, to_do: int, skipped: int, *, shown: bool) -> None:
        self._counts = {"done": 0, "skipped": skipped, "failed": 0}
        self._bar = tqdm(
            total=to_do or 1,
            initial=0 if to_do else 1,
            desc=self._description(),
            bar_format="{percentage:3.0f}%|{bar:20}| cells: {desc} [{elapsed}, {remaining} left]",
            disable=not shown,
            mininterval=bar_interval(),
            miniters=0,
            smoothing=0.05,
        )

    def receive(self, result: JobResult) -> None:
        for cell in result.cells:
            self._counts[cell.status] += 1
        self._bar.set_description_str(self._description(), refresh=False)
        self._bar.update(len(result.cells))

    def close(self) -> None:
        self._bar.close()

    def _description(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self._counts.items())


def print_lines(result: JobResult, metric: str | None = None) -> None:
    """Each task's main metric, unless one is named. A group that has a score stands for its members."""
    members = {member for cell in result.cells if cell.metrics for member in cell.task.members}
    for cell in result.cells:
        if cell.task.label not in members:
            print(printable(f"{result.spec.name}  {cell.task.label}  {_outcome(cell, metric)}"), flush=True)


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
