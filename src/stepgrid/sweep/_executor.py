"""An executor takes jobs one at a time, and gives back their results as they finish."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from stepgrid.sweep._workload import Job, JobResult


class Executor(Protocol):
    @property
    def is_idle(self) -> bool:
        """Whether every job that was submitted has given its result."""

    def has_room(self) -> bool:
        """Whether another job could be started, or fetched, without a wait."""

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> JobResult:
        """Wait for some job to finish. The executor must not be idle."""

    def close(self) -> None:
        """Call off whatever has not finished."""


def run_all(executor: Executor, jobs: Iterable[Job]) -> Iterator[JobResult]:
    for job in jobs:
        while not executor.has_room():
            yield executor.next_result()
        executor.submit(job)
    while not executor.is_idle:
        yield executor.next_result()
