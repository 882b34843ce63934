"""A worker's runtime: the one object that owns its locks and caches.

Jobs take turns on the device, so that one scores while the next ones download.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from stepgrid._support import Cancellation, prime_allocator, release_free_memory, tune_allocator_for_scoring
from stepgrid.measures.private_api import GradingProcess, PlanCache, SharedModel
from stepgrid.sweep._workload import Workload

_JOBS_ADMITTED = 3  # Checkpoints held at once, however many threads a worker has.
_RELEASE_EVERY = 1.5  # Seconds. After a release, the pages that are needed again must be faulted back in.

# A ContextVar would not do, since Dask starts the next job in the context of the one that made way for it.
_this_thread = threading.local()


@dataclass
class SweepState:
    """What a worker keeps for one sweep, from one job to the next."""

    cancellation: Cancellation = field(default_factory=Cancellation)
    plan_cache: PlanCache = field(default_factory=PlanCache)
    references: dict[Any, SharedModel | Exception] = field(default_factory=dict)
    loading_references: threading.Semaphore = field(default_factory=threading.Semaphore)

    def __post_init__(self) -> None:
        self.grading = GradingProcess(self.cancellation)

    def close(self) -> None:
        self.cancellation.cancel()
        self.grading.close()


class Runtime:
    def __init__(self, worker: Any = None) -> None:
        """`worker` is the Dask worker that it belongs to, if any."""
        self._worker = worker
        self._device = threading.Semaphore(1)
        self._admitted = threading.Semaphore(_JOBS_ADMITTED)
        self._sweeps: WeakKeyDictionary[Workload, SweepState] = WeakKeyDictionary()
        self._released_at = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, ()  # Locks and caches mean nothing in another process.

    @classmethod
    def of_worker(cls, worker: Any) -> "Runtime":
        return vars(worker).setdefault("stepgrid_runtime", cls(worker))

    def state_of(self, workload: Workload) -> SweepState:
        """It lasts for as long as the worker holds the workload."""
        return self._sweeps.setdefault(workload, SweepState())

    @contextmanager
    def admission(self, cancellation: Cancellation) -> Iterator[None]:
        with holding(self._admitted, cancellation):
            yield

    @contextmanager
    def turn_on_device(self, cancellation: Cancellation) -> Iterator[None]:
        with holding(self._device, cancellation):
            if self._worker and self._worker.nanny:
                _undo_nannys_limits(self._worker)
            else:
                prime_allocator()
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


def current_runtime(otherwise: Runtime) -> Runtime:
    """That of the Dask worker that runs this thread.

    A sweep inside a task never gets it, since it would wait forever for the device that its caller holds.
    """
    worker = this_worker()
    return Runtime.of_worker(worker) if worker and not is_inside_task() else otherwise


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


def _undo_nannys_limits(worker: Any) -> None:
    """A nanny sets its worker's process up for many small tasks at once, each on one thread."""
    import torch

    granted = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(granted) if granted.isdecimal() else torch.get_num_threads()
    torch.set_num_threads(max(threads, worker.state.nthreads))
    tune_allocator_for_scoring()
