"""The jobs that are with a Dask scheduler: sending them, withdrawing them, and taking their outcomes."""

import queue
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field

from distributed import Client, Future

from stepgrid._support import reason
from stepgrid.sweep._bag import partition
from stepgrid.sweep._on_worker import WorkloadPlugin, run_on_worker
from stepgrid.sweep._workers import Workers, cluster_lost
from stepgrid.sweep._workload import Job, JobResult, Workload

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
            with suppress(Exception):  # The cluster may be going down too.
                self._client.cancel(list(self.sent))
                self._client.unregister_worker_plugin(self._workload.name)
