"""The executor that runs jobs on a Dask client, in order, and outlives the deaths of its workers."""

import asyncio
import pickle
import queue
import threading
import time
from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, get_worker

from stepgrid._support import logger, reason, warn
from stepgrid.errors import RunError
from stepgrid.sweep._bag import partition
from stepgrid.sweep._job import run_job
from stepgrid.sweep._runtime import Runtime
from stepgrid.sweep._workload import Job, JobResult, Workload, failed_job, provenance_of

# Seconds without any worker, once there have been some. A batch queue may yet send new ones.
PATIENCE = {"local": 60, "remote": 600}
_WARN_AFTER = 20

_KILLED_EVERY_WORKER = (
    "This checkpoint killed every worker that tried it, even when run alone. It may need "
    "more memory than a worker has; the workers' logs will say."
)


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
            runtime = Runtime.of_worker(worker)
            runtime.state_of(self._workload).close()
            await asyncio.to_thread(runtime.wait_for_device, 2)  # A worker that exits inside torch aborts.


def _run_on_worker(job: Job, plugin_name: str) -> JobResult:
    worker = get_worker()
    return run_job(job, worker.plugins[plugin_name].workload, Runtime.of_worker(worker))


class ClusterExecutor:
    """Keeps only a few jobs per thread with the scheduler, so the order holds and results cannot pile up."""

    def __init__(self, workload: Workload, client: Client) -> None:
        self._workload, self._client, self._workers = workload, client, _WorkerWatch(client)
        self._running: dict[Future, Job] = {}
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._submitted = 0
        # Dask blames every job on a dead worker. Each is run again alone, where only a culprit fails.
        self._suspects: deque[Job] = deque()
        self._running_alone: Job | None = None
        with suppress(OSError):  # A worker died meanwhile. The scheduler has the plugin for the others.
            client.register_plugin(WorkloadPlugin(workload))

    @property
    def is_idle(self) -> bool:
        return not self._running and not self._suspects

    def has_room(self) -> bool:
        return len(self._running) < 4 * self._workers.count_threads() + 8

    def submit(self, job: Job) -> None:
        self._submitted += 1
        task = partition(_run_on_worker, job, self._workload.name)
        future = self._client.compute(task, priority=-self._submitted, optimize_graph=False)
        self._running[future] = job
        future.add_done_callback(self._done.put)

    def next_result(self) -> JobResult:
        while True:
            if not self._running:
                self._running_alone = self._suspects.popleft()
                self.submit(self._running_alone)
            job, outcome = self._next_outcome()
            if isinstance(outcome, JobResult):
                return outcome
            if isinstance(outcome, KilledWorker) and job is not self._running_alone:
                logger.info("Workers died while they had %s, so it will be tried alone.", job.spec.name)
                self._suspects.append(job)
                continue
            error = RunError(_KILLED_EVERY_WORKER) if isinstance(outcome, KilledWorker) else outcome
            return failed_job(job, self._workload, error, replace(provenance_of(job.spec), host=""))

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # The cluster may be going down too.
                self._client.cancel(list(self._running))
                self._client.unregister_worker_plugin(self._workload.name)

    def _next_outcome(self) -> tuple[Job, JobResult | Exception]:
        while True:
            self._workers.count_threads()
            try:
                future = self._done.get(timeout=1)
            except queue.Empty:
                continue
            try:
                outcome = future.result(timeout=60)
            except CancelledError as error:
                raise _cluster_lost(f"The cluster cancelled the sweep ({reason(error)})") from None
            except Exception as error:
                if future.status != "error":  # It was lost with its worker, and is being computed again.
                    future.add_done_callback(self._done.put)
                    continue
                outcome = error
            job = self._running.pop(future)
            future.release()  # Otherwise Dask would compute it again if its worker died.
            return job, outcome


class _WorkerWatch:
    """Asks the scheduler about its workers at most once a second, and gives up if they are gone for good."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads, self._asked_at = 0, -1.0
        self._had_workers_at = time.monotonic()
        self._ever_had_workers = self._has_warned = False

    def count_threads(self) -> int:
        now = time.monotonic()
        if now - self._asked_at < 1:
            return self._threads
        try:
            self._asked_at, self._threads = now, sum(self._client.nthreads().values())
        except Exception as error:
            raise _cluster_lost(f"The scheduler cannot be reached ({reason(error)})") from None
        if self._threads:
            self._had_workers_at, self._ever_had_workers, self._has_warned = now, True, False
        else:
            self._check_wait(now - self._had_workers_at)
        return self._threads

    def _check_wait(self, seconds: float) -> None:
        cluster = self._client.cluster
        patience = PATIENCE["local" if isinstance(cluster, LocalCluster) else "remote"]
        if self._ever_had_workers and seconds > patience and not getattr(cluster, "_adaptive", None):
            raise _cluster_lost(f"The cluster has had no workers for {patience} seconds")
        if seconds > _WARN_AFTER and not self._has_warned:
            self._has_warned = True
            warn("The cluster has no workers. Waiting for some to join.")


def _cluster_lost(what: str) -> RunError:
    return RunError(f"{what}. Whatever had finished is in output_dir; run again to resume.")
