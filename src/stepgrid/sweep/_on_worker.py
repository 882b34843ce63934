"""What a sweep on a cluster runs on each worker."""

import asyncio
import pickle
import threading
from typing import Any

from distributed import WorkerPlugin, get_worker

from stepgrid.sweep._job import run_job
from stepgrid.sweep._worker_state import WorkerState
from stepgrid.sweep._workload import Job, JobResult, Workload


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
