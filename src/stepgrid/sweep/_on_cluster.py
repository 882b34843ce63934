"""Run the bag's partitions on a Dask client, in order, outliving the deaths of its workers."""

import asyncio
import pickle
import queue
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin

from stepgrid._support import reason, warn
from stepgrid.errors import RunError
from stepgrid.results._records import Record
from stepgrid.sweep._bag import partition
from stepgrid.sweep._job import failed
from stepgrid.sweep._turns import wait_for_device
from stepgrid.sweep._workload import Job, Workload

Results = Generator[tuple[Job, list[Record]], None, None]

# Seconds without any worker, once there have been some. A batch queue may yet send new ones.
PATIENCE = {"local": 60, "remote": 600}
_NOTICE_AFTER = 20


class _Courier(WorkerPlugin):
    """Takes the workload once to every worker, late ones too, with no pull on where tasks run.

    Dask calls its hooks on the worker's event loop, so they do next to nothing.
    """

    def __init__(self, workload: Workload) -> None:
        self.name, self._payload = workload.name, pickle.dumps(workload)

    @cached_property
    def workload(self) -> Workload:
        return pickle.loads(self._payload)

    async def teardown(self, worker: Any) -> None:
        if "workload" in vars(self):
            self.workload.cancellation.cancel()
            await asyncio.to_thread(wait_for_device, 2)  # a worker that exits inside torch aborts


def run_on_cluster(jobs: Iterable[Job], workload: Workload, client: Client) -> Results:
    courier = _Courier(workload)
    dispatcher = _Dispatcher(client, workload.name)
    try:
        with suppress(OSError):  # a worker died meanwhile; the scheduler has it for the others
            client.register_plugin(courier)
        suspects = []
        for job, result in dispatcher.run(iter(jobs)):
            if isinstance(result, KilledWorker):
                suspects.append(job)
            else:
                yield job, _as_records(job, result, workload)
        # Dask blames every task on a dead worker. Alone on the cluster, only a culprit fails again.
        for suspect in suspects:
            for job, result in dispatcher.run(iter([suspect])):
                yield job, _as_records(job, result, workload)
    finally:
        if client.status == "running":
            with suppress(Exception):  # the cluster may be going down too
                client.cancel(list(dispatcher.running))
                client.unregister_worker_plugin(courier.name)


def _as_records(job: Job, result: list[Record] | Exception, workload: Workload) -> list[Record]:
    if isinstance(result, list):
        return result
    if isinstance(result, KilledWorker):
        result = RunError(
            "This checkpoint killed every worker that tried it, even when run alone. It may need "
            "more memory than a worker has; the workers' logs will say."
        )
    infos = [workload.infos[label] for label in workload.labels(job)]
    return failed(job.spec, infos, result, {"host": ""})


class _Dispatcher:
    """Keeps a few tasks per thread with the scheduler. So the order holds, and results cannot pile up."""

    def __init__(self, client: Client, workload: str) -> None:
        self._client, self._workload = client, workload
        self.running: dict[Future, Job] = {}
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._submitted = self._threads = 0
        self._counted_at = 0.0
        self._staffed_at = time.monotonic()
        self._ever_staffed = self._noticed = False

    def run(self, jobs: Iterator[Job]) -> Iterator[tuple[Job, list[Record] | Exception]]:
        while True:
            self._count_threads()
            for job in islice(jobs, max(0, 4 * self._threads + 8 - len(self.running))):
                self._submit(job)
            if not self.running:
                return
            try:
                future = self._done.get(timeout=1)
            except queue.Empty:
                continue
            try:
                result = future.result(timeout=60)
            except CancelledError as error:
                raise _gone(f"The cluster cancelled the sweep ({reason(error)})") from None
            except Exception as error:
                if future.status != "error":  # lost with its worker, and being computed again
                    future.add_done_callback(self._done.put)
                    continue
                result = error
            job = self.running.pop(future)
            future.release()  # or Dask would compute it again, should its worker die
            yield job, result

    def _submit(self, job: Job) -> None:
        self._submitted += 1
        task = partition(job, self._workload)
        future = self._client.compute(task, priority=-self._submitted, optimize_graph=False)
        self.running[future] = job
        future.add_done_callback(self._done.put)

    def _count_threads(self) -> None:
        now = time.monotonic()
        if now - self._counted_at < 1:
            return
        try:
            self._counted_at, self._threads = now, sum(self._client.nthreads().values())
        except Exception as error:
            raise _gone(f"The scheduler cannot be reached ({reason(error)})") from None
        if self._threads:
            self._staffed_at, self._ever_staffed, self._noticed = now, True, False
            return
        cluster, waited = self._client.cluster, now - self._staffed_at
        patience = PATIENCE["local" if isinstance(cluster, LocalCluster) else "remote"]
        if self._ever_staffed and waited > patience and not getattr(cluster, "_adaptive", None):
            raise _gone(f"The cluster has had no workers for {patience} seconds")
        if waited > _NOTICE_AFTER and not self._noticed:
            self._noticed = True
            warn("The cluster has no workers. Waiting for some to join.")


def _gone(what: str) -> RunError:
    return RunError(f"{what}. Whatever had finished is in output_dir; run again to resume.")
