"""The executor that runs jobs in the calling thread, where Ctrl-C and debuggers work as usual."""

import importlib
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from stepgrid._support import collecting_rarely
from stepgrid.sweep._workload import Job, JobResult, Workload
from stepgrid.sweep.worker import Inputs, SlowCells, WorkerState, current_worker_state, fetch_inputs, run_job


class InProcessExecutor:
    """While one checkpoint is scored, a thread fetches the next."""

    n_lanes = 1

    def __init__(self, workload: Workload, announce: Callable[[str], None]) -> None:
        with collecting_rarely():
            importlib.import_module("torch")  # Two threads must not be the first to import it at once.
        self._workload, self._worker = workload, current_worker_state(otherwise=WorkerState())
        self._waiting: deque[tuple[Job, Future[Inputs]]] = deque()
        self._latest_fetch: threading.Thread | None = None
        self._announce, self._slow_cells = announce, SlowCells(workload.name, announce)
        self._is_closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def has_room(self) -> bool:
        return len(self._waiting) < 2

    def submit(self, job: Job) -> None:
        inputs: Future[Inputs] = Future()
        self._waiting.append((job, inputs))
        # It is a daemon, so that a stalled download cannot keep the program from ending.
        self._latest_fetch = threading.Thread(
            target=self._fetch, args=(job, inputs, self._latest_fetch), daemon=True
        )
        self._latest_fetch.start()

    def next_result(self) -> JobResult:
        job, inputs = self._waiting[0]
        result = run_job(job, self._workload, self._worker, prefetched=inputs)
        self._waiting.popleft()
        self._slow_cells.learn(result)
        return result

    def close(self) -> None:
        self._is_closed.set()
        self._watcher.join()  # If it were the last to hold a tensor as Python exits, torch would abort.
        self._worker.state_of(self._workload).close()
        for _, inputs in self._waiting:
            inputs.add_done_callback(_release)
        if self._latest_fetch:
            self._latest_fetch.join(timeout=1)

    def _watch(self) -> None:
        """The calling thread is busy with the job, or is waiting for its files."""
        state = self._worker.state_of(self._workload)
        while not self._is_closed.wait(1):
            self._slow_cells.check(self._worker.reports())
            for message in list(state.announcements):
                self._announce(message)

    def _fetch(self, job: Job, inputs: Future[Inputs], earlier_fetch: threading.Thread | None) -> None:
        if earlier_fetch:
            earlier_fetch.join()  # Out of order, this job could take the disk budget that the earlier needs.
        try:
            inputs.set_result(fetch_inputs(job, self._workload, self._worker))
        except BaseException as error:
            inputs.set_exception(error)


def _release(inputs: Future[Inputs]) -> None:
    if not inputs.exception():
        inputs.result().release()
