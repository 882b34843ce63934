"""The executor that runs jobs on a Dask client, in order, and outlives the deaths of its workers."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from distributed import Client, KilledWorker

from stepgrid._support import logger
from stepgrid.errors import RunError
from stepgrid.sweep._workload import Job, JobResult, Workload, failed_job, lack_behind
from stepgrid.sweep.cluster._dispatch import Dispatcher, Ticket
from stepgrid.sweep.cluster._supervision import Supervisor
from stepgrid.sweep.cluster._workers import Workers

_KILLED_EVERY_WORKER = (
    "This checkpoint killed every worker that tried it, even when run alone. It may need "
    "more memory than a worker has; the workers' logs will say."
)


class ClusterExecutor:
    """Keeps only a few jobs per thread with the scheduler, so the order holds and results cannot pile up."""

    def __init__(self, workload: Workload, client: Client, announce: Callable[[str], None]) -> None:
        self._workload, self._workers = workload, Workers(client, workload.name, announce)
        self._jobs = Dispatcher(workload, client, self._workers)
        self._supervisor = Supervisor(workload, self._workers, self._jobs, announce)
        self._submitted = 0
        # Dask blames every job on a dead worker. Each is run again alone, where only a culprit fails.
        self._suspects: deque[Ticket] = deque()

    @property
    def n_lanes(self) -> int:
        self._workers.refresh()
        return max(1, len(self._workers.usable), self._workers.n_asked_for)

    def has_room(self) -> bool:
        self._workers.refresh()
        is_trying_a_suspect = any(ticket.is_alone for ticket in self._jobs.sent.values())
        return not is_trying_a_suspect and len(self._jobs) < 4 * self._workers.threads + 8

    def submit(self, job: Job) -> None:
        self._submitted += 1
        choices = sorted(self._workers.choices())
        worker = choices[job.lane % len(choices)] if job.lane is not None and choices else None
        self._jobs.send(Ticket(job, priority=-self._submitted), to=worker)

    def next_result(self) -> JobResult | None:
        if not self._jobs:
            self._jobs.send(replace(self._suspects.popleft(), is_alone=True))
        self._supervisor.look_around()
        if (finished := self._jobs.next_outcome()) is None:
            return None
        ticket, outcome = finished
        if isinstance(outcome, tuple):
            address, result = outcome
            if isinstance(result, ImportError):
                result = replace(self._failed(ticket.job, result), worker_fault=lack_behind(result))
            return result if self._supervisor.accepts(ticket, address, result) else None
        if isinstance(outcome, KilledWorker) and not ticket.is_alone:
            logger.info("Workers died while they had %s, so it will be tried alone.", ticket.job.spec.name)
            self._suspects += (replace(ticket, job=job) for job in ticket.job.with_companions)
            ticket.job.companions = ()
            return None
        error = RunError(_KILLED_EVERY_WORKER) if isinstance(outcome, KilledWorker) else outcome
        return self._failed(ticket.job, error)

    def _failed(self, job: Job, error: Exception) -> JobResult:
        return failed_job(job, self._workload, error, host="")

    def close(self) -> None:
        self._jobs.close()
