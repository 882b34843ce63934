"""An executor takes jobs one at a time, and gives back their results as they finish."""

from typing import Protocol

from stepgrid.sweep._workload import Job, JobResult


class Executor(Protocol):
    def has_room(self) -> bool:
        """Whether another job could be started, or fetched, without a wait."""

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> JobResult | None:
        """Wait for a job to finish; there must be one. On a cluster, None if none does within a second."""

    def close(self) -> None:
        """Call off whatever has not finished."""
