"""The caller's view of a cluster's workers: which there are, what they are doing, and which to avoid."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from distributed import Client, LocalCluster

from stepgrid._support import reason
from stepgrid.errors import RunError
from stepgrid.sweep.worker import Activity

# Seconds without any worker, once there have been some. A batch queue may yet send new ones.
PATIENCE = {"local": 60, "remote": 600}
_WARN_AFTER = 20
_TIME_TO_EXIT = 5  # Seconds, before a worker that is being restarted is killed.


@dataclass(frozen=True)
class Worker:
    """As of its last heartbeat. If those stop, its tasks are taken to be still running."""

    address: str
    threads: int
    can_restart: bool
    activities: list[Activity]

    @property
    def turn(self) -> Activity | None:
        """The job that has the device."""
        return next((activity for activity in self.activities if activity.on_device is not None), None)

    def started_of(self, sweep: str) -> set[str]:
        """The checkpoints that are past waiting."""
        return {each.checkpoint for each in self.activities if each.sweep == sweep and each.has_started}


class Workers:
    """Asks the scheduler at most once a second, and gives up if the workers are gone for good."""

    def __init__(self, client: Client, sweep: str, announce: Callable[[str], None]) -> None:
        self._client, self._sweep, self._announce = client, sweep, announce
        self.by_address: dict[str, Worker] = {}
        self.set_aside: set[str] = set()
        self.last_resorts: set[str] = set()  # They lack a file or a package, but may have what others lack.
        self._held_up_by: dict[str, tuple[str, str]] = {}  # By address, a long job's sweep and checkpoint.
        self._heard_at: dict[str, tuple[float, float]] = {}  # By the scheduler's clock, and by this one.
        self._stuck_in: dict[str, Activity] = {}
        self._asked_at = -1.0
        self._had_workers_at = time.monotonic()
        self._ever_had_workers = False

    def refresh(self, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._asked_at < 1:
            return
        try:
            described = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        except Exception as error:
            raise cluster_lost(f"The scheduler cannot be reached ({reason(error)})") from None
        self._asked_at, self.by_address = time.monotonic(), {}
        for address, facts in described.items():
            heartbeat = facts["metrics"].get("stepgrid", {})
            if self._heard_at.get(address, (None, 0))[0] != facts["last_seen"]:
                self._heard_at[address] = facts["last_seen"], self._asked_at
            silence = self._asked_at - self._heard_at[address][1]
            activities = [Activity(**fields).later_by(silence) for fields in heartbeat.get("activities", ())]
            self.by_address[address] = Worker(address, facts["nthreads"], bool(facts["nanny"]), activities)
            for message in heartbeat.get("announcements", {}).get(self._sweep, ()):
                self._announce(message)
            if (stuck := self._stuck_in.get(address)) and not any(map(stuck.is_of_same_task, activities)):
                del self._stuck_in[address]
                self.set_aside.discard(address)

    @property
    def usable(self) -> set[str]:
        return self.by_address.keys() - self.set_aside

    @property
    def threads(self) -> int:
        return sum(self.by_address[address].threads for address in self.usable)

    @property
    def are_more_to_come(self) -> bool:
        """Whether the cluster has asked for workers that have not joined, as from a batch queue."""
        return not isinstance(self._client.cluster, LocalCluster) and self.n_asked_for > len(self.by_address)

    @property
    def n_asked_for(self) -> int:
        return len(getattr(self._client.cluster, "plan", ()))

    def choices(self, without: Collection[str] = ()) -> set[str]:
        """The workers to send a job to. One that a long job holds up is taken only if all are."""
        usable = self.usable.difference(without)
        usable = usable - self.last_resorts or usable
        return {address for address in usable if not self.is_held_up(self.by_address[address])} or usable

    def note_held_up(self, address: str, turn: Activity) -> None:
        self._held_up_by[address] = turn.sweep, turn.checkpoint

    def is_held_up(self, worker: Worker) -> bool:
        turn = worker.turn
        return turn is not None and self._held_up_by.get(worker.address) == (turn.sweep, turn.checkpoint)

    def restart(self, address: str, stuck: Activity | None = None) -> None:
        """It comes back under a new address. One that has no nanny is set aside while it is stuck."""
        self.set_aside.add(address)
        if (worker := self.by_address.get(address)) and worker.can_restart:
            self._client.restart_workers([address], timeout=_TIME_TO_EXIT, raise_for_error=False)
        elif stuck:
            self._stuck_in[address] = stuck
        self.refresh(now=True)

    def check_patience(self) -> None:
        if self.usable:
            self._had_workers_at, self._ever_had_workers = time.monotonic(), True
            return
        cluster, seconds = self._client.cluster, time.monotonic() - self._had_workers_at
        patience = PATIENCE["local" if isinstance(cluster, LocalCluster) else "remote"]
        workers = "usable workers" if self.by_address else "workers"
        if self._ever_had_workers and seconds > patience and not getattr(cluster, "_adaptive", None):
            raise cluster_lost(f"The cluster has had no {workers} for {patience} seconds")
        if seconds > _WARN_AFTER:
            self._announce(f"The cluster has no {workers}. Waiting for some to join.")


def cluster_lost(what: str) -> RunError:
    return RunError(f"{what}. Whatever had finished is in output_dir; run again to resume.")
