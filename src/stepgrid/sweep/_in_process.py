"""Run the bag's partitions in the calling thread, where Ctrl-C and debuggers work as usual."""

import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from itertools import chain, pairwise
from typing import Any

from stepgrid.results._records import Record
from stepgrid.sweep._bag import partition
from stepgrid.sweep._job import fetch
from stepgrid.sweep._workload import Job, Workload


def run_in_process(
    jobs: Iterable[Job], workload: Workload
) -> Generator[tuple[Job, list[Record]], None, None]:
    """While one checkpoint is scored, a thread fetches the next."""
    import stepgrid.measures._loaded_checkpoint  # noqa: F401 (two threads must not import torch at once)

    thread = None
    try:
        for job, following in pairwise(chain([None], jobs, [None])):
            if following:
                future = workload.prefetched.setdefault(following.spec, Future())
                # A daemon, so that a stalled download cannot keep the program from ending.
                thread = threading.Thread(
                    target=_prefetch, args=(following, workload, future, thread), daemon=True
                )
                thread.start()
            if job:
                records = partition(job, workload).compute(scheduler="synchronous")
                del workload.prefetched[job.spec]
                yield job, records
    finally:
        workload.cancellation.cancel()
        for future in workload.prefetched.values():
            future.add_done_callback(_discard)
        if thread:
            thread.join(timeout=1)


def _prefetch(job: Job, workload: Workload, future: Future[Any], before: threading.Thread | None) -> None:
    if before:
        before.join()  # in order, or the next could take the disk budget that this one needs
    try:
        future.set_result(fetch(job, workload))
    except BaseException as error:
        future.set_exception(error)


def _discard(future: Future[Any]) -> None:
    if not future.exception() and (fetched := future.result()):
        fetched.release()
