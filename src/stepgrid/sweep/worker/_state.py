"""A worker's locks and devices, and what it keeps for each sweep.

Jobs take turns on the device, so that one scores while the next ones download.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from stepgrid import weights
from stepgrid._support import (
    Cancellation,
    announce,
    release_free_memory,
    tune_allocator_for_scoring,
)
from stepgrid.errors import InputError
from stepgrid.runtime import RunOptions, Runtime, SharedModel
from stepgrid.sweep._workload import Culprit, Workload
from stepgrid.sweep.worker._activity import Activity
from stepgrid.tasks import GradingProcess

if TYPE_CHECKING:
    import torch


_JOBS_ADMITTED = 3  # Checkpoints held at once, however many threads a worker has.
_RELEASE_EVERY = 1.5  # Seconds. After a release, the pages that are needed again must be faulted back in.
# A ContextVar would not do, since Dask starts the next job in the context of the one that made way for it.
_this_thread = threading.local()


@dataclass
class SweepState:
    """What a worker keeps for one sweep, from one job to the next."""

    options: RunOptions
    memory_limit: int | None  # Dask's, for the worker.
    cancellation: Cancellation = field(default_factory=Cancellation)
    references: dict[Any, SharedModel | Exception] = field(default_factory=dict)
    loading_references: threading.Semaphore = field(default_factory=threading.Semaphore)
    turn_to_grade: threading.Semaphore = field(default_factory=threading.Semaphore)
    params: dict[str, int | None] = field(default_factory=dict)  # By the name of a model that may not fit.
    accepted: set[tuple[str, Any]] = field(default_factory=set)  # Each task's label, with runs that it suits.
    announcements: list[str] = field(default_factory=list)  # What the caller is to hear without delay.

    def __post_init__(self) -> None:
        self.runtime = Runtime(self.options, self.cancellation, self.memory_limit)
        self.grading = GradingProcess(self.cancellation)

    def announce(self, message: str) -> None:
        if message not in self.announcements:
            self.announcements.append(message)

    def close(self) -> None:
        self.cancellation.cancel()
        self.grading.close()


class WorkerState:
    def __init__(self, worker: Any = None) -> None:
        """`worker` is the Dask worker that it belongs to, if any."""
        self._worker = worker
        self._device = threading.Semaphore(1)
        self._admitted = threading.Semaphore(_JOBS_ADMITTED)
        self._sweeps: WeakKeyDictionary[Workload, SweepState] = WeakKeyDictionary()
        self._released_at = time.monotonic()
        self._activities: dict[int, Activity] = {}
        self._devices: dict[str | None, torch.device] = {}  # Those that were working when last checked.
        self.culprit: Culprit | None = None  # What has broken its device, if anything has.

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerState, ()  # Locks and caches mean nothing in another process.

    @classmethod
    def of_worker(cls, worker: Any) -> "WorkerState":
        state = vars(worker).setdefault("stepgrid_state", cls(worker))
        worker.metrics.setdefault("stepgrid", state._heartbeat)
        if sys.version_info < (3, 12) and (profiler := worker.periodic_callbacks.get("profile")):
            # It calls sys._current_frames, which in Python 3.11 deadlocks if a garbage collection falls
            # within it and frees a threading.local.
            worker.loop.add_callback(profiler.stop)
        return state

    def _heartbeat(self, _worker: Any) -> dict[str, Any]:
        """Dask takes this to the scheduler twice a second or so."""
        sweeps = {
            workload.name: self._sweeps.get(workload) for ref in self._sweeps.keyrefs() if (workload := ref())
        }
        return {
            "activities": list(map(asdict, self.reports())),
            "announcements": {name: list(state.announcements) for name, state in sweeps.items() if state},
        }

    def report_now(self) -> None:
        """A task that is about to start may keep Python's lock to itself, and so stop the heartbeats."""
        if self._worker:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(
                    self._worker.heartbeat(), self._worker.loop.asyncio_loop
                ).result(10)

    def reports(self) -> list[Activity]:
        return [activity.report() for activity in list(self._activities.values())]

    @contextmanager
    def reporting(self, activity: Activity) -> Iterator[None]:
        self._activities[id(activity)] = activity
        try:
            yield
        finally:
            del self._activities[id(activity)]

    def device(self, name: str | None) -> "torch.device":
        """One that has been seen to work. A worker that should have a GPU never takes its CPU instead."""
        if (device := self._devices.get(name)) is None:
            wants_gpu = name is None and (_is_of_a_gpu_cluster(self._worker) or weights.has_gpu())
            try:
                weights.check_device(device := weights.choose_device("cuda" if wants_gpu else name))
            except weights.UnusableDeviceError as error:
                if not wants_gpu or self._worker or self.culprit:
                    raise
                announce(f"Scoring on the CPU. {error}")
                device = weights.choose_device("cpu")
            self._devices[name] = device
        return device

    def check_after_failure(self, device: "torch.device", suspect: Culprit) -> None:
        """After some errors, such as an index out of range, CUDA refuses all further work in the process."""
        try:
            weights.check_device(device, may_be_full=True)
        except weights.UnusableDeviceError:
            self.culprit, self._devices = suspect, {}
            raise

    def state_of(self, workload: Workload) -> SweepState:
        """It lasts for as long as the worker holds the workload."""
        limit = self._worker.memory_manager.memory_limit if self._worker else None
        return self._sweeps.setdefault(workload, SweepState(workload.run_options, limit))

    @contextmanager
    def admission(self, cancellation: Cancellation) -> Iterator[None]:
        with holding(self._admitted, cancellation):
            yield

    @contextmanager
    def turn_on_device(self, cancellation: Cancellation) -> Iterator[None]:
        with holding(self._device, cancellation):
            if self._worker and self._worker.nanny:
                _undo_nannys_limits(self._worker)
            was_inside, _this_thread.is_inside_task = is_inside_task(), True
            try:
                yield
            finally:
                _this_thread.is_inside_task = was_inside

    def make_way_for_next_job(self) -> None:
        """Give Dask this thread's slot, so that the next checkpoint downloads while this one is scored.

        Call it only with the device in hand. Otherwise one worker would take on every waiting job.
        """
        if self._worker and threading.current_thread() in getattr(self._worker.executor, "_threads", ()):
            import distributed

            distributed.secede()

    def wait_for_device(self, seconds: float) -> None:
        if self._device.acquire(timeout=seconds):
            self._device.release()

    def release_memory_now_and_then(self) -> None:
        if time.monotonic() - self._released_at > _RELEASE_EVERY:
            release_free_memory()
            self._released_at = time.monotonic()


def current_worker_state(otherwise: WorkerState) -> WorkerState:
    """That of the Dask worker that runs this thread.

    A sweep inside a task never gets it, since it would wait forever for the device that its caller holds.
    """
    worker = this_worker()
    return WorkerState.of_worker(worker) if worker and not is_inside_task() else otherwise


def is_inside_task() -> bool:
    """Whether this code was called by a user's function or measure, in the course of a sweep."""
    return getattr(_this_thread, "is_inside_task", False)


def this_worker() -> Any:
    """The Dask worker that is running this thread, if any."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


@contextmanager
def holding(semaphore: threading.Semaphore, cancellation: Cancellation) -> Iterator[None]:
    while not semaphore.acquire(timeout=0.1):
        cancellation.check()
    try:
        cancellation.check()
        yield
    finally:
        semaphore.release()


def _is_of_a_gpu_cluster(worker: Any) -> bool:
    plugins = list(worker.plugins.values()) if worker else []
    return any(type(plugin).__module__.startswith("dask_cuda") for plugin in plugins)


def _undo_nannys_limits(worker: Any) -> None:
    """A nanny sets its worker's process up for many small tasks at once, each on one thread."""
    import torch

    granted = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(granted) if granted.isdecimal() else torch.get_num_threads()
    torch.set_num_threads(max(threads, worker.state.nthreads))
    tune_allocator_for_scoring()


def check_nesting(disk_budget: int | None, client: Any = None) -> None:
    """A sweep inside a task must not wait for what the outer sweep holds until that task ends."""
    if not is_inside_task():
        return
    if disk_budget is not None:
        raise InputError(
            "A sweep inside a task cannot have a disk_budget, since the outer sweep's checkpoints may fill "
            "it. Give its grid clean_cache=True instead."
        )
    worker = this_worker()
    if client and worker and client.scheduler.address == worker.scheduler.address:
        raise InputError(
            "A sweep inside a task cannot use that task's cluster, whose workers may all be waiting for it. "
            "Leave out client, and it runs within the task."
        )
