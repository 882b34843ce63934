"""The thread that notices each checkpoint of a live run, and holds it as soon as it is whole."""

import queue
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stepgrid._support import in_bytes, listing, reason
from stepgrid.checkpoints import (
    LiveRuns,
    Values,
    is_marked_as_whole,
    is_recent,
    step_in_name,
    steps_between_saves,
)
from stepgrid.errors import InputError
from stepgrid.sweep.watch._snapshots import Arrival, Signature, Snapshots, signature_of
from stepgrid.weights import files_under

SETTLING = 2.0  # Seconds for which a checkpoint must lie unchanged, if no file marks it as whole.
_SHARE_OF_TIME = 0.02  # The most that is spent on looking, unless `every` asks for more.

News = Arrival | str | Exception  # Text is a warning.


@dataclass
class _Sighting:
    """What is known of one path."""

    files: Signature  # All that it held when it was last seen, even what scoring does not need.
    since: float  # When that was first seen.
    is_whole: bool = False
    is_taken: bool = False  # Whether it has been passed on as it is now.
    taken: Signature | None = None  # The files that were last passed on.


class Poller:
    """It only reads the trainer's files. What it finds goes into `news`, for the thread that scores."""

    def __init__(
        self,
        grids: Sequence[LiveRuns],
        snapshots: Snapshots,
        scored: Collection[Path],
        every: float,
        budget: int | None,
    ) -> None:
        """`scored` are the paths that stored results came from."""
        self._grids, self._snapshots, self._every, self._budget = grids, snapshots, every, budget
        self._scored = set(scored)
        self.news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self.last_change = time.monotonic()  # Or when it last saw something that was yet to be passed on.
        self.last_look = -1.0  # When the latest complete look began.
        self.inherited: list[Arrival] = []  # What an earlier watch left held.
        self._sightings: dict[Path, _Sighting] = {}
        self._accounted_for = set(scored)  # Every path that has been seen, or reported as missed.
        self._marking_runs: set[Path] = set()  # Folders whose trainer marks its checkpoints as whole.
        self._wakes, self._is_stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self.inherited = self._snapshots.open()
        for arrival in self.inherited:
            self._sightings[arrival.path] = _Sighting({}, 0, taken=arrival.signature)
            self._accounted_for.add(arrival.path)
            self.news.put(arrival)
        self._thread.start()

    def wake(self) -> None:
        """Look again now, since there is more room."""
        self._wakes.set()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()
        self._thread.join()

    @property
    def unfinished(self) -> list[Path]:
        return [path for path, seen in self._sightings.items() if seen.taken is None and not seen.is_whole]

    @property
    def is_out_of_room(self) -> bool:
        return any(seen.is_whole and not seen.is_taken for seen in list(self._sightings.values()))

    def _run(self) -> None:
        while not self._is_stopped:
            self._wakes.clear()
            start, work = time.monotonic(), time.thread_time()
            try:
                self._look()
            except Exception as error:
                self.news.put(error)
                return
            self.last_look = start
            self._wakes.wait(min(self._every, max(1, (time.thread_time() - work) / _SHARE_OF_TIME)))

    def _look(self) -> None:
        found = [
            (at, values, path) for at, grid in enumerate(self._grids) for values, path in grid.candidates()
        ]
        for path in self._sightings.keys() - {path for *_, path in found}:
            self._scored.discard(path)
            seen = self._sightings.pop(path)
            if seen.taken is None and (seen.is_whole or step_in_name(path) is not None):
                self._report_missed(f"{path} was deleted")
        # A trainer deletes its oldest checkpoint first.
        for at, values, path in sorted(found, key=lambda candidate: candidate[1].get("step", 0)):
            if not self._is_stopped and (path in self._sightings or self._grids[at].may_select(values)):
                self._accounted_for.add(path)
                with suppress(FileNotFoundError):  # It is changing, and the next look will say how.
                    self._look_at(at, values, path)

    def _look_at(self, at: int, values: Values, path: Path) -> None:
        seen = self._sightings.setdefault(path, _Sighting({}, time.monotonic()))
        files = signature_of(path, [""] if path.is_file() else files_under(path))
        if files != seen.files:
            is_being_deleted = seen.is_whole and _is_part_of(files, seen.files)
            if is_being_deleted:
                return
            if seen.is_whole and not seen.is_taken and path.is_file():
                self._report_missed(f"A checkpoint in {path} was written over")
            seen.files, seen.is_whole, seen.is_taken = files, False, False
            seen.since = self.last_change = time.monotonic()
        if seen.is_taken:
            return
        seen.is_whole = seen.is_whole or self._is_whole(self._grids[at], path, seen)
        if seen.is_whole:
            self.last_change = time.monotonic()
            names = [""] if path.is_file() else self._grids[at].files_of(path)
            if signature_of(path, names).keys() <= files.keys():
                self._take(Arrival(at, values, path, {name: files[name] for name in names}), seen)

    def _is_whole(self, grid: LiveRuns, path: Path, seen: _Sighting) -> bool:
        """One that has lain broken for ten minutes counts too, so that its cells say what is wrong."""
        is_marked, is_partial = is_marked_as_whole(path), grid.is_partial(path)
        if is_marked and path.is_dir():
            self._marking_runs.add(path.parent)
        # A folder that is saved again still has its old mark.
        is_new_mark = is_marked and (seen.taken is None or path.is_file())
        if is_new_mark and not is_partial and not _may_have_lost_files(path, seen.files):
            return True
        if time.monotonic() - seen.since < SETTLING:
            self.last_change = time.monotonic()
            return False
        lacks_mark = not is_marked and path.is_dir() and path.parent in self._marking_runs
        return not (is_partial or lacks_mark) or not is_recent(path)

    def _take(self, arrival: Arrival, seen: _Sighting) -> None:
        if seen.taken is None or not _is_part_of(arrival.signature, seen.taken):
            # One that an earlier call scored is most likely done with. It is worth a link, but not a copy.
            is_old = arrival.path in self._scored and "step" in arrival.values and self.last_look < 0
            would_be_copied = is_old and not self._snapshots.is_on_disk_of(arrival)
            held = arrival if would_be_copied else self._hold(arrival)
            if held is None:
                return
            self._report_gaps(held)
            self.news.put(held)
            seen.taken = arrival.signature
        seen.is_taken = True

    def _hold(self, arrival: Arrival) -> Arrival | None:
        """None if it has to wait for room."""
        if self._budget is not None and arrival.size > self._budget:
            raise InputError(
                f"disk_budget is {in_bytes(self._budget)}, but {arrival.path} takes "
                f"{in_bytes(arrival.size)}. Raise it to several times that, so that checkpoints can wait "
                "their turn."
            )
        if (
            self._budget is not None
            and arrival.size + sum(held.size for held in self._snapshots.live) > self._budget
        ):
            return None
        has_copied = self._snapshots.has_had_to_copy
        try:
            held = self._snapshots.hold(arrival)
        except FileNotFoundError:
            raise
        except OSError as error:
            self.news.put(f"{arrival.path} could not be held, so it is read where it is. {reason(error)}")
            return arrival
        if self._snapshots.has_had_to_copy and not has_copied:
            self.news.put(
                f"Checkpoints are copied into {self._snapshots.folder}, since they cannot be linked there. "
                "A hold_dir on the run's own disk would take no time and no room."
            )
        return held

    def _report_gaps(self, arrival: Arrival) -> None:
        """The Trainer's state says how often it saves, which shows up checkpoints that were never seen."""
        step, interval = arrival.values.get("step"), steps_between_saves(arrival.path, arrival.held_at)
        if not (step and interval and step % interval == 0):
            return
        earlier = {
            saved_at: arrival.path.with_name(f"checkpoint-{saved_at}")
            for saved_at in range(interval, step, interval)
        }
        gaps = {
            saved_at: path
            for saved_at, path in earlier.items()
            if path not in self._accounted_for
            and not path.exists()
            and self._grids[arrival.grid].may_select({**arrival.values, "step": saved_at})
        }
        if gaps and arrival.path.name == f"checkpoint-{step}":
            self._accounted_for |= set(gaps.values())
            self._report_missed(
                f"Going by its save_steps, {arrival.path.parent} had steps {listing(gaps)}, deleted"
            )

    def _report_missed(self, what_happened: str) -> None:
        has_no_room = self._budget is not None and self._snapshots.live
        remedy = "Raise disk_budget" if has_no_room else "Start watching sooner, lower `every`"
        self.news.put(f"Missed: {what_happened} before a copy was held. {remedy}, or keep more checkpoints.")


def _is_part_of(part: Signature, whole: Signature) -> bool:
    return all(whole.get(name) == status for name, status in part.items())


def _may_have_lost_files(path: Path, files: Signature) -> bool:
    """A folder that changed well after its last file was written may be half deleted."""
    return path.stat().st_mtime_ns > max((time for _, time in files.values()), default=0) + 10**9 // 2
