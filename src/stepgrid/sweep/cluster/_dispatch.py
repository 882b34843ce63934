"""The jobs that are with a Dask scheduler: sending them, running them, and taking their outcomes."""

import asyncio
import pickle
import queue
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Future, WorkerPlugin, get_worker

from stepgrid._support import logger, reason
from stepgrid.sweep._workload import Job, JobResult, Workload
from stepgrid.sweep.cluster._workers import Workers, cluster_lost
from stepgrid.sweep.worker import WorkerState, partition, run_job

Outcome = tuple[str, JobResult | ImportError] | Exception  # A result comes with its worker's address.


@dataclass
class Ticket:
    """A job, with what has happened to it so far."""

    job: Job
    priority: int
    sent_to: set[str] | None = None  # None leaves the choice to Dask.
    failed_on: set[str] = field(default_factory=set)
    lacks: dict[str, str] = field(default_factory=dict)  # What each of those could not find, if that is why.
    is_alone: bool = False


class Dispatcher:
    def __init__(self, workload: Workload, client: Client, workers: Workers) -> None:
        self._workload, self._client, self._workers = workload, client, workers
        self.sent: dict[Future, Ticket] = {}
        self._unplaced: list[Ticket] = []  # They wait for a usable worker to join.
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        with suppress(OSError):  # A worker died meanwhile. The scheduler has the plugin for the others.
            client.register_plugin(WorkloadPlugin(workload))

    def __len__(self) -> int:
        return len(self.sent) + len(self._unplaced)

    def send(self, ticket: Ticket, to: str | None = None) -> None:
        everyone = set(self._workers.by_address)
        choices = {to} if to else self._workers.choices(ticket.failed_on) or self._workers.choices()
        if everyone and not choices:
            self._unplaced.append(ticket)
            return
        ticket.sent_to = None if choices == everyone else choices
        task = partition(run_on_worker, ticket.job, self._workload.name)
        future = self._client.compute(
            task, priority=ticket.priority, workers=ticket.sent_to, optimize_graph=False
        )
        self.sent[future] = ticket
        future.add_done_callback(self._done.put)

    def withdraw(self, future: Future) -> Ticket:
        self._client.cancel(future)
        return self.sent.pop(future)

    def resend_stranded_jobs(self) -> None:
        """Dask would wait for ever for the workers that a job was sent to."""
        usable = self._workers.usable
        stranded = [
            future
            for future, ticket in self.sent.items()
            if ticket.sent_to and not ticket.sent_to & usable and not future.done()
        ]
        waiting, self._unplaced = self._unplaced, []
        for ticket in [*waiting, *map(self.withdraw, stranded)]:
            self.send(ticket)

    def by_worker(self) -> dict[str, list[Future | None]]:
        """The tasks that the scheduler has given to each. None stands for one that is not of this sweep."""
        futures = {future.key: future for future in self.sent}
        return {address: list(map(futures.get, keys)) for address, keys in self._client.processing().items()}

    def next_outcome(self) -> tuple[Ticket, Outcome] | None:
        """It waits for a second at most."""
        try:
            future = self._done.get(timeout=1)
        except queue.Empty:
            return None
        if future not in self.sent:  # It was withdrawn.
            return None
        try:
            outcome = future.result(timeout=60)
        except CancelledError as error:
            raise cluster_lost(f"The cluster cancelled the sweep ({reason(error)})") from None
        except Exception as error:
            if future.status != "error":  # It was lost with its worker, and is being computed again.
                future.add_done_callback(self._done.put)
                return None
            outcome = error
        ticket = self.sent.pop(future)
        future.release()  # Otherwise Dask would compute it again if its worker died.
        return ticket, outcome

    def close(self) -> None:
        if self._client.status == "running":
            try:
                self._client.cancel(list(self.sent))
                self._client.unregister_worker_plugin(self._workload.name)
            except Exception as error:  # The cluster may be going down too.
                logger.debug("The sweep could not be called off on the cluster. %s", reason(error))


class WorkloadPlugin(WorkerPlugin):
    """Takes the workload once to every worker, late ones too, without affecting where jobs run.

    Dask calls its hooks on the worker's event loop, so the workload is unpickled by the first job instead.
    """

    def __init__(self, workload: Workload) -> None:
        self.name, self._pickled = workload.name, pickle.dumps(workload)
        self._workload: Workload | None = None

    def setup(self, worker: Any) -> None:
        self._unpickling = threading.Lock()

    @property
    def workload(self) -> Workload:
        with self._unpickling:
            self._workload = self._workload or pickle.loads(self._pickled)
            return self._workload

    async def teardown(self, worker: Any) -> None:
        if self._workload:
            state = WorkerState.of_worker(worker)
            state.state_of(self._workload).close()
            await asyncio.to_thread(state.wait_for_device, 2)  # A worker that exits inside torch aborts.


def run_on_worker(job: Job, plugin_name: str) -> tuple[str, JobResult | ImportError]:
    """Returns the worker's address too. The error is that of a worker that cannot even read the tasks."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    try:
        workload, state = worker.plugins[plugin_name].workload, WorkerState.of_worker(worker)
    except ImportError as error:
        return worker.address, error
    return worker.address, run_job(job, workload, state, is_withdrawn=lambda: task.state == "cancelled")
