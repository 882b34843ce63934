"""How the jobs in one process share it: one scores while the next ones download."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stepgrid._support import Cancellation

_device = threading.Semaphore(1)
_admitted = threading.Semaphore(3)  # checkpoints held at once, however many threads a worker has


@contextmanager
def admission(cancellation: Cancellation) -> Iterator[None]:
    with _holding(_admitted, cancellation):
        yield


@contextmanager
def turn_on_device(cancellation: Cancellation) -> Iterator[None]:
    """Wait for the device, and only then give Dask this thread's slot for the next download.

    In the other order, a worker would take on every waiting task and leave none for others.
    """
    with _holding(_device, cancellation):
        if worker := this_worker():
            import distributed
            import torch

            # Dask sets numerical libraries to one thread each, expecting a task on every thread.
            granted = os.environ.get("OMP_NUM_THREADS", "")
            threads = int(granted) if granted.isdecimal() else torch.get_num_threads()
            torch.set_num_threads(max(threads, worker.state.nthreads))
            if threading.current_thread() in getattr(worker.executor, "_threads", ()):
                distributed.secede()
        yield


def wait_for_device(seconds: float) -> None:
    if _device.acquire(timeout=seconds):
        _device.release()


def this_worker() -> Any:
    """The Dask worker that is running this task, if any."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


@contextmanager
def _holding(semaphore: threading.Semaphore, cancellation: Cancellation) -> Iterator[None]:
    while not semaphore.acquire(timeout=0.1):
        cancellation.check()
    try:
        cancellation.check()
        yield
    finally:
        semaphore.release()
