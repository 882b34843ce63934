"""What is done about workers that are faulty, and about tasks that hang."""

import time
from collections import defaultdict
from collections.abc import Callable

from stepgrid.sweep._workload import Culprit, JobResult, Workload, timeout_message
from stepgrid.sweep.cluster._dispatch import Dispatcher, Ticket
from stepgrid.sweep.cluster._workers import Worker, Workers
from stepgrid.sweep.worker import SlowCells

# Seconds. A job that waits behind a longer one moves to an idle worker, at the cost of fetching again.
LONG_JOB = 10.0
# Seconds past the timeout. A task that is still running by then cannot be interrupted.
GRACE = 5.0


class Supervisor:
    def __init__(
        self, workload: Workload, workers: Workers, jobs: Dispatcher, announce: Callable[[str], None]
    ) -> None:
        self._sweep, self._timeout = workload.name, workload.timeout
        self._workers, self._jobs, self._announce = workers, jobs, announce
        self._slow_cells = SlowCells(workload.name, announce)
        self._looked_at = -1.0
        self._lacked_by_all: set[str] = set()
        self._broken_by = defaultdict[tuple[str, str], set[str]](set)  # Workers, by checkpoint and task.

    def accepts(self, ticket: Ticket, address: str, result: JobResult) -> bool:
        """If not, the fault was the worker's, and the job has been sent to another."""
        if (fault := result.worker_fault) is None:
            self._slow_cells.learn(result)
            self._avoid_workers_that_lacked(ticket)
            return True
        if fault.is_a_lack:
            return not self._tries_elsewhere(ticket, address, fault.reason)
        workers, worker = self._workers, f"The worker at {address} on {result.cells[0].provenance.host}"
        workers.refresh(now=True)
        ticket.failed_on.add(address)
        if fault.culprit and fault.culprit.sweep == self._sweep:
            self._blame(fault.culprit, address, ticket)

        is_news = address in workers.usable and fault.affects_all_jobs
        # A GPU that a task has broken did work before, and may again in a new process.
        if is_news and fault.culprit and workers.by_address[address].can_restart:
            self._announce(f"{worker} is being restarted, and its checkpoints tried again. {fault.reason}")
            workers.restart(address)
        elif not (workers.choices(ticket.failed_on) or (fault.affects_all_jobs and workers.are_more_to_come)):
            # No worker can do this job, so it says nothing against those that were set aside for it.
            workers.set_aside -= ticket.failed_on
            return True
        elif is_news:
            self._announce(f"{worker} is set aside, and its checkpoints go to others. {fault.reason}")
            workers.set_aside.add(address)
        self._jobs.send(ticket)
        return False

    def _tries_elsewhere(self, ticket: Ticket, address: str, lack: str) -> bool:
        self._workers.refresh(now=True)
        ticket.failed_on.add(address)
        ticket.lacks[address] = lack
        if lack in self._lacked_by_all or not self._workers.choices(ticket.failed_on):
            if set(ticket.lacks.values()) == {lack}:
                self._lacked_by_all.add(lack)
            return False
        self._jobs.send(ticket)
        return True

    def _avoid_workers_that_lacked(self, ticket: Ticket) -> None:
        """Another has done the job, so the fault was theirs."""
        for address, lack in ticket.lacks.items():
            if address not in self._workers.last_resorts:
                self._workers.last_resorts.add(address)
                self._announce(
                    f"The worker at {address} is set aside, and its checkpoints go to others. {lack}"
                )

    def _blame(self, culprit: Culprit, address: str, reporter: Ticket) -> None:
        """A task is given up once it has broken two workers' GPUs, whichever job brings the news."""
        broken = self._broken_by[culprit.checkpoint, culprit.label]
        broken.add(address)
        if len(broken) < 2:
            return
        given_up = {culprit.label: f"It broke the GPU of each worker that tried it. {culprit.error}"}
        if job := reporter.job.by_name.get(culprit.checkpoint):
            job.given_up |= given_up
        for future, ticket in list(self._jobs.sent.items()):
            job = ticket.job.by_name.get(culprit.checkpoint)
            if job and culprit.label not in job.given_up:
                job.given_up |= given_up
                ticket.failed_on.add(address)
                self._jobs.send(self._jobs.withdraw(future))

    def look_around(self) -> None:
        """Call it often. It acts once a second."""
        if time.monotonic() - self._looked_at < 1:
            return
        self._workers.refresh()
        self._workers.check_patience()
        self._move_waiting_jobs()
        for worker in list(self._workers.by_address.values()):
            is_in_our_way = self._workers.is_held_up(worker)
            watched = [each for each in worker.activities if each.sweep == self._sweep or is_in_our_way]
            self._slow_cells.check(watched, worker.address)
            self._enforce_timeout(worker)
        self._jobs.resend_stranded_jobs()
        self._looked_at = time.monotonic()

    def _move_waiting_jobs(self) -> None:
        """Dask cannot do this, since to it a job that is waiting for the device is running."""
        workers, sent = self._workers, self._jobs.sent
        turns = {worker.address: worker.turn for worker in workers.by_address.values() if worker.turn}
        if not (long_turns := {at: turn for at, turn in turns.items() if (turn.on_device or 0) > LONG_JOB}):
            return
        given = self._jobs.by_worker()
        idle = {at for at in workers.usable if not given.get(at) and at not in turns}
        for address, turn in long_turns.items():
            started = workers.by_address[address].started_of(self._sweep)
            waiting = [f for f in given.get(address, ()) if f and sent[f].job.spec.name not in started]
            if waiting and (idle or turn.sweep != self._sweep):
                workers.note_held_up(address, turn)
            for future in waiting:
                if free := min(idle - sent[future].failed_on, default=None):
                    idle.remove(free)
                    self._jobs.send(self._jobs.withdraw(future), to=free)

    def _enforce_timeout(self, worker: Worker) -> None:
        if self._timeout is None or worker.address in self._workers.set_aside:
            return
        futures = {name: future for future, ticket in self._jobs.sent.items() for name in ticket.job.by_name}
        for stuck in worker.activities:
            is_ours = stuck.sweep == self._sweep and stuck.checkpoint in futures
            if is_ours and stuck.label and stuck.on_task > self._timeout + GRACE:
                self._announce(
                    f"{stuck.label} on {stuck.checkpoint} is past the timeout and cannot be interrupted, so "
                    f"the worker at {worker.address} is {'restarted' if worker.can_restart else 'set aside'}."
                )
                ticket = self._jobs.withdraw(futures[stuck.checkpoint])
                ticket.job.by_name[stuck.checkpoint].given_up[stuck.label] = timeout_message(self._timeout)
                self._workers.restart(worker.address, stuck)
                self._jobs.send(ticket)
                return
