"""One job: fetch a checkpoint, run its tasks, let it go, and grade. Faults become failed cells."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.bag
import pyarrow as pa
from dask.delayed import Delayed

from stepgrid import scoring, weights
from stepgrid._support import Cancellation, TimedOut, logger, reason, time_limit
from stepgrid.errors import InputError, RunError
from stepgrid.results import NO_REFERENCE, CellResult, Provenance
from stepgrid.runtime import SharedModel
from stepgrid.sweep._workload import (
    Culprit,
    Job,
    JobResult,
    WorkerFault,
    Workload,
    blank_cell,
    failed_cell,
    failed_job,
    lack_behind,
    provenance_of,
    timeout_message,
    with_weights,
)
from stepgrid.sweep.worker._activity import Activity
from stepgrid.sweep.worker._inputs import Inputs, fetch_inputs
from stepgrid.sweep.worker._state import WorkerState, holding
from stepgrid.tasks import (
    Task,
    Ungraded,
    bundles_of,
    combine_task,
    read_together,
    readers_of_one_text,
    run_task,
    score_together,
)


@dataclass(frozen=True)
class SharedWork:
    tasks: Sequence[Task]
    do: Callable[[], None]

    def shares_of(self, seconds: float) -> dict[str, float]:
        """Each task's part of the time, by its label."""
        sizes = {task.label: task.n_texts or 1 for task in self.tasks}
        return {label: seconds * size / sum(sizes.values()) for label, size in sizes.items()}


def shared_work(tasks: Sequence[Task], shared: SharedModel, inputs: Inputs) -> dict[str, SharedWork]:
    """By the label of the first task."""
    if inputs.job.given_up:  # One of the tasks has cost a worker, and must not take others with it.
        return {}
    work = [
        SharedWork(own, partial(score_together, own, shared)) for own in bundles_of(tasks) if len(own) > 1
    ]
    for own in readers_of_one_text([task for task in tasks if inputs.can_run(task)]):
        references = {task.label: inputs.reference_model(task) for task in own}
        work.append(SharedWork(own, partial(read_together, own, shared, references)))
    return {each.tasks[0].label: each for each in work}


def run_job(
    job: Job,
    workload: Workload,
    worker: WorkerState,
    prefetched: Future[Inputs] | None = None,
    is_withdrawn: Callable[[], bool] = lambda: False,
) -> JobResult:
    """A job that `is_withdrawn` while it waits or fetches raises Cancelled."""
    state = worker.state_of(workload)
    waiting = state.cancellation.also_when(is_withdrawn)
    with ExitStack() as to_the_end:
        with worker.admission(waiting):
            try:
                inputs = prefetched.result() if prefetched else fetch_inputs(job, workload, worker, waiting)
            except Exception as error:
                return _failed(job, workload, worker, error, provenance_of(job.spec))
            running = _RunningJob(inputs, workload, worker)
            to_the_end.enter_context(worker.reporting(running.activity))
            try:
                running.run_tasks(waiting)
            except Exception as error:
                return _failed(inputs.job, workload, worker, error, running.provenance)
            finally:
                inputs.release()
            running.grade()  # It is still admitted, so that jobs cannot pile up behind a slow grader.
        running.combine_groups()
        return running.result()


def _failed(
    job: Job, workload: Workload, worker: WorkerState, error: Exception, provenance: Provenance
) -> JobResult:
    fault = WorkerFault(reason(error), not isinstance(error, weights.TooLargeError), culprit=worker.culprit)
    return replace(
        failed_job(job, workload, error, provenance),
        notices=list(worker.state_of(workload).announcements),
        worker_fault=fault if isinstance(error, weights.HostError) else lack_behind(error),
    )


class _RunningJob:
    def __init__(self, inputs: Inputs, workload: Workload, worker: WorkerState) -> None:
        self._inputs, self._job, self._workload, self._worker = inputs, inputs.job, workload, worker
        self._state = worker.state_of(workload)
        self._tasks = workload.tasks_of(inputs.job)
        self._cells: dict[str, CellResult] = {}
        self._ungraded: dict[str, Any] = {}  # What each measure that grades has returned.
        self._has_bad_input = False
        self._worker_fault: WorkerFault | None = None
        self._seconds_spent: dict[str, float] = {}  # On each task before its own turn.
        self._timed_out: set[str] = set()
        self.provenance = provenance_of(inputs.job.spec)
        self.activity = Activity(workload.name, inputs.job.spec.name, inputs.job.spec.model_name)

    def run_tasks(self, waiting: Cancellation) -> None:
        # A function's own model replaces the shared one, so the tasks that share go first.
        tasks = sorted((task for task in self._tasks if not task.is_group), key=lambda task: task.is_function)
        spec, fetched = self._job.spec, self._inputs.fetched
        if fetched is None:
            for task in tasks:
                self._run_task(task, None)
            return
        device = self._worker.device(spec.device)
        self.provenance = with_weights(self.provenance, fetched, weights.describe_device(device))
        shared = SharedModel(spec, fetched, device, self._state.runtime, self._inputs.staged)
        with self._worker.turn_on_device(waiting):
            self._worker.device(spec.device)  # The job before this one may have broken it.
            self._worker.make_way_for_next_job()
            self.activity.has_started, self.activity.on_device = True, time.monotonic()
            try:
                self._run_while_possible(tasks, shared)
            finally:
                self.activity.on_device = None
                if len(self._cells) == len(tasks) and all(cell.is_done for cell in self._cells.values()):
                    shared.pass_on()
                else:
                    shared.unload()
        for label, cell in self._cells.items():
            self._cells[label] = replace(
                cell, provenance=replace(cell.provenance, params=spec.params or shared.params)
            )

    def _run_while_possible(self, tasks: list[Task], shared: SharedModel) -> None:
        """If a trainer deletes the checkpoint or the GPU breaks, the cells that had finished are kept."""
        work = shared_work(tasks, shared, self._inputs)
        for number, task in enumerate(tasks):
            if task.label in work:
                self._do_shared(work[task.label], shared)
            self._run_task(task, shared)
            cell = self._cells[task.label]
            try:
                if not cell.is_done:
                    self._worker.check_after_failure(shared.device, self._as_culprit(cell))
                shared.fetched.check_unchanged()
            except weights.UnusableDeviceError as error:
                self._worker_fault = WorkerFault(reason(error), culprit=self._worker.culprit)
                return self._fail(tasks[number + 1 :], error)
            except RunError as error:
                return self._fail(tasks[number:], error)
            if task.label in self._timed_out:  # It may have been stopped half way through changing a model.
                shared.unload()
                if isinstance(reference := self._inputs.references.get(task.label), SharedModel):
                    reference.set_aside("A task that was using it was stopped by the timeout.")
        return None

    def _as_culprit(self, cell: CellResult) -> Culprit:
        return Culprit(self._workload.name, self._job.spec.name, cell.task.label, cell.error)

    def _do_shared(self, work: SharedWork, shared: SharedModel) -> None:
        """If it fails, each task does its own, and so the fault goes to the one that has it."""
        start = self._start(work.tasks[0].label)
        try:
            with time_limit(self._workload.timeout):
                work.do()
        except (Exception, TimedOut) as error:
            logger.debug("%s could not be run with others. %s", work.tasks[0].label, reason(error))
            if isinstance(error, TimedOut):  # It may have been stopped half way through changing a model.
                shared.unload()
        self._seconds_spent |= work.shares_of(time.monotonic() - start)

    def _fail(self, tasks: list[Task], error: Exception) -> None:
        for task in tasks:
            self._ungraded.pop(task.label, None)
            blank = blank_cell(self._job.spec, task.info, provenance_of(self._job.spec))
            self._cells[task.label] = failed_cell(blank, error)

    def grade(self) -> None:
        """The device and the checkpoint's files have been let go by now."""
        for label in list(self._ungraded):
            ungraded = Ungraded(self._cells[label], self._ungraded.pop(label))
            grade = partial(self._state.grading.grade, self._workload.tasks[label], ungraded)
            with holding(
                self._state.turn_to_grade, self._state.cancellation
            ):  # The wait is not the cell's time.
                self._keep(ungraded.cell, grade)

    def combine_groups(self) -> None:
        finished = {cell.task.label: cell for cell in self._job.finished}
        for task in (task for task in self._tasks if task.is_group):
            members = [self._cells.get(label) or finished[label] for label in task.info.members]
            provenance = replace(
                members[0].provenance,
                source=self.provenance.source,
                host=self.provenance.host,
                reference="",
                reads="",
            )
            blank = blank_cell(self._job.spec, task.info, provenance)
            # A user's code may change the process's modules and settings, so it runs only in its turn.
            with nullcontext() if task.is_built_in else self._worker.turn_on_device(self._state.cancellation):
                self._keep(blank, partial(combine_task, task, blank, members, self._workload.options))

    def result(self) -> JobResult:
        notices = [
            *(self._inputs.fetched.notices if self._inputs.fetched else []),
            *self._state.announcements,
        ]
        cells = [self._cells[task.label] for task in self._tasks]
        return JobResult(
            self._job.spec, cells, list(dict.fromkeys(notices)), self._has_bad_input, self._worker_fault
        )

    def _run_task(self, task: Task, shared: SharedModel | None) -> None:
        self._state.cancellation.check()
        self._worker.release_memory_now_and_then()
        logger.debug("Running %s on %s.", task.label, self._job.spec.name)
        blank = blank_cell(
            self._job.spec, task.info, replace(self.provenance, reference=self._inputs.reference_text(task))
        )

        def compute() -> CellResult | Ungraded:
            if refusal := self._inputs.refusals.get(task.label):
                raise refusal
            reference = self._inputs.reference_model(task)
            if blank.provenance.reference == NO_REFERENCE:  # There is nothing to compare a first step with.
                return replace(blank, items=pa.table({}), samples=[])
            assert shared is not None
            return run_task(task, blank, shared, reference)

        self._keep(blank, compute)

    def _start(self, label: str) -> float:
        """Returns the time."""
        if self._workload.timeout:
            _ = weights.load_model, scoring.CausalScorer  # Importing these is not the first task's time.
        self.activity.on_task, self.activity.label = time.monotonic(), label
        if self._workload.timeout:
            self._worker.report_now()
        return self.activity.on_task

    def _keep(self, blank: CellResult, compute: Callable[[], CellResult | Ungraded]) -> None:
        """Whatever goes wrong in one task costs only that task's cell."""
        label = blank.task.label
        start = self._start(label)
        try:
            if label in self._job.given_up:
                raise RunError(self._job.given_up[label])
            with time_limit(self._workload.timeout):
                cell = compute()
        except TimedOut:
            self._timed_out.add(label)
            cell = failed_cell(blank, RunError(timeout_message(self._workload.timeout or 0)))
        except Exception as error:
            cell = failed_cell(blank, error)
            self._has_bad_input |= isinstance(error, InputError)
            self._worker_fault = self._worker_fault or lack_behind(error)
        self.activity.label = ""
        if isinstance(cell, Ungraded):
            self._ungraded[label] = cell.output
            cell = cell.cell
        earlier = (blank.seconds or 0) + self._seconds_spent.pop(label, 0)
        self._cells[label] = replace(cell, seconds=earlier + time.monotonic() - start)


def partition(run: Callable[..., Any], job: Job, *arguments: Any) -> Delayed:
    """One checkpoint's task for Dask. Its key is new each time, so Dask never reuses a result."""
    delayed = dask.delayed(run, name="evaluate", pure=False)
    return delayed(job, *arguments, dask_key_name=f"evaluate-{uuid.uuid4().hex}")
