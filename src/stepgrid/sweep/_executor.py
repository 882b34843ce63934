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
    """Once a result says that no further job can succeed, only those under way are waited for."""
    left = iter(jobs)
    while True:
        while executor.has_room() and (job := next(left, None)):
            executor.submit(job)
        if executor.is_idle:
            return
        yield (result := executor.next_result())
        if result.ends_sweep:
            left = iter(())
