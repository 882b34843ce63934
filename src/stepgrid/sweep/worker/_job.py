"""One job: fetch a checkpoint, run its tasks, let it go, and grade. Faults become failed cells."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import dask
import pyarrow as pa
from dask.delayed import Delayed

from stepgrid import scoring, weights
from stepgrid._support import Cancellation, TimedOut, logger, reason, time_limit
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, RunError
from stepgrid.results import NO_REFERENCE, CellResult
from stepgrid.runtime import SharedModel, remembered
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
from stepgrid.tasks import SharedWork, Task, Ungraded, combine_task, run_task, shared_work, transformed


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
                return _failed(job, workload, worker, error)
            running = [_RunningJob(each, inputs, workload, worker) for each in inputs.jobs]
            for each in running:
                to_the_end.enter_context(worker.reporting(each.activity))
            try:
                _run_in_turn(running, inputs, workload, worker, waiting)
            except Exception as error:
                return _failed(job, workload, worker, error)
            finally:
                inputs.release()
            running[-1].grade()  # It is still admitted, so that jobs cannot pile up behind a slow grader.
        for each in running:
            each.combine_groups()
        return JobResult.together([each.result() for each in running])


def _failed(job: Job, workload: Workload, worker: WorkerState, error: Exception) -> JobResult:
    fault = WorkerFault(reason(error), not isinstance(error, weights.TooLargeError), culprit=worker.culprit)
    return replace(
        failed_job(job, workload, error),
        notices=list(worker.state_of(workload).announcements),
        worker_fault=fault if isinstance(error, weights.HostError) else lack_behind(error),
    )


def _run_in_turn(
    running: Sequence["_RunningJob"],
    inputs: Inputs,
    workload: Workload,
    worker: WorkerState,
    waiting: Cancellation,
) -> None:
    """One load serves them all. Only the last is left to grade, so that outputs cannot pile up."""
    if inputs.fetched is None:
        for each in running:
            each.fail_for_want_of_references()
        return
    spec = inputs.jobs[0].spec.intact
    runtime = worker.state_of(workload).runtime
    intact = SharedModel(spec, inputs.fetched, worker.device(spec.device), runtime, inputs.staged)
    with worker.turn_on_device(waiting):
        worker.device(spec.device)  # The job before this one may have broken it.
        worker.make_way_for_next_job()
        try:
            for each in running:
                each.run_tasks(intact)
                if each is not running[-1]:
                    each.grade()
        finally:
            if all(each.has_run_cleanly for each in running):
                intact.pass_on()
            else:
                intact.unload()


class _RunningJob:
    def __init__(self, job: Job, inputs: Inputs, workload: Workload, worker: WorkerState) -> None:
        self._inputs, self._job, self._workload, self._worker = inputs, job, workload, worker
        self._state = worker.state_of(workload)
        self._tasks = workload.tasks_of(job)
        self._cells: dict[str, CellResult] = {}
        self._ungraded: dict[str, Any] = {}  # What each measure that grades has returned.
        self._seconds: dict[str, float] = defaultdict(float)
        self._timed_out: set[str] = set()
        self._has_bad_input = False
        self._worker_fault: WorkerFault | None = None
        self._models: dict[Any, SharedModel] = {}  # Its references, by their specs.
        self._with_the_model = ExitStack()
        self.provenance = provenance_of(job.spec)
        self.activity = Activity(workload.name, job.spec.name, job.spec.model_name)

    @property
    def has_run_cleanly(self) -> bool:
        return sum(cell.is_done for cell in self._cells.values()) == len(self._tasks_on_model)

    @property
    def _tasks_on_model(self) -> list[Task]:
        """A function's own model replaces the shared one, so the tasks that share go first."""
        return sorted((task for task in self._tasks if not task.is_group), key=lambda task: task.is_function)

    def fail_for_want_of_references(self) -> None:
        for task in self._tasks_on_model:
            self._run_task(task, None)

    def run_tasks(self, intact: SharedModel) -> None:
        """If a trainer deletes the checkpoint or the GPU breaks, the cells that had finished are kept."""
        tasks = self._tasks_on_model
        with self._turn_with_model(intact) as shared:
            work = self._shared_work(tasks, shared)
            for number, task in enumerate(tasks):
                if task.label in work:
                    self._do_shared(work[task.label], shared)
                self._run_task(task, shared)
                try:
                    self._check_after(task, shared)
                except weights.UnusableDeviceError as error:
                    self._worker_fault = WorkerFault(reason(error), culprit=self._worker.culprit)
                    self._fail(tasks[number + 1 :], error)
                    break
                except RunError as error:
                    self._fail(tasks[number:], error)
                    break

    def grade(self) -> None:
        """It needs neither the device nor the checkpoint's files."""
        for label in list(self._ungraded):
            ungraded = Ungraded(self._cells[label], self._ungraded.pop(label))
            turn = holding(self._state.turn_to_grade, self._state.cancellation)
            with turn, self._attempt(ungraded.cell), time_limit(self._workload.timeout):
                self._cells[label] = self._state.grading.grade(self._workload.tasks[label], ungraded)

    def combine_groups(self) -> None:
        finished = {cell.task.label: cell for cell in self._job.finished}
        for task in (task for task in self._tasks if task.is_group):
            members = [self._cells.get(label) or finished[label] for label in task.info.members]
            place = self.provenance
            provenance = replace(
                members[0].provenance, source=place.source, host=place.host, reference="", reads=""
            )
            blank = blank_cell(self._job.spec, task.info, provenance)
            # A user's code may change the process's modules and settings, so it runs only in its turn.
            turn = (
                nullcontext() if task.is_built_in else self._worker.turn_on_device(self._state.cancellation)
            )
            with turn, self._attempt(blank), time_limit(self._workload.timeout):
                self._job.refuse_if_given_up(task.label)
                self._cells[task.label] = combine_task(task, blank, members, self._workload.options)

    def result(self) -> JobResult:
        of_checkpoint = self._inputs.fetched.notices if self._inputs.fetched else []
        notices = list(dict.fromkeys([*of_checkpoint, *self._state.announcements]))
        cells = [replace(self._cells[task.label], seconds=self._seconds[task.label]) for task in self._tasks]
        return JobResult(self._job.spec, cells, notices, self._has_bad_input, self._worker_fault)

    @contextmanager
    def _turn_with_model(self, intact: SharedModel) -> Iterator[SharedModel]:
        spec, version = self._job.spec, self._inputs.version_of(self._job)
        self.provenance = with_weights(
            self.provenance, intact.fetched, version, weights.describe_device(intact.device)
        )
        self.activity.has_started, self.activity.on_device = True, time.monotonic()
        try:
            with self._with_the_model:
                shared = self._transformed(spec, intact)
                yield shared
        finally:
            self.activity.on_device = None
            self._models.clear()
        for label, cell in self._cells.items():
            provenance = replace(cell.provenance, params=spec.params or shared.params)
            self._cells[label] = replace(cell, provenance=provenance)

    def _transformed(self, spec: CheckpointSpec, intact: SharedModel) -> SharedModel:
        if not spec.derivation:
            return intact
        model = transformed(spec, intact, self._workload.transforms, self._inputs.held_model)
        return self._with_the_model.enter_context(closing(model))

    def _reference_of(self, task: Task) -> SharedModel | None:
        spec = self._job.references.get(task.label)
        if not isinstance(spec, CheckpointSpec):
            return None
        held = self._inputs.held_model(spec.intact)
        return remembered(self._models, spec, lambda: self._transformed(spec, held.in_memory()))

    def _shared_work(self, tasks: list[Task], shared: SharedModel) -> dict[str, SharedWork]:
        if self._job.given_up:  # One of the tasks has cost a worker, and must not take others with it.
            return {}
        runnable = [task for task in tasks if self._inputs.can_run(self._job, task)]
        return shared_work(runnable, shared, self._reference_of)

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
        for label, seconds in work.shares_of(time.monotonic() - start).items():
            self._seconds[label] += seconds

    def _run_task(self, task: Task, shared: SharedModel | None) -> None:
        self._state.cancellation.check()
        self._worker.release_memory_now_and_then()
        logger.debug("Running %s on %s.", task.label, self._job.spec.name)
        provenance = replace(self.provenance, reference=self._inputs.reference_text(self._job, task))
        blank = blank_cell(self._job.spec, task.info, provenance)
        with self._attempt(blank), time_limit(self._workload.timeout):
            self._job.refuse_if_given_up(task.label)
            self._inputs.require_for(self._job, task)
            if provenance.reference == NO_REFERENCE:  # There is nothing to compare a first step with.
                self._cells[task.label] = replace(blank, items=pa.table({}), samples=[])
                return
            assert shared is not None
            outcome = run_task(task, blank, shared, self._reference_of(task))
            if isinstance(outcome, Ungraded):
                self._ungraded[task.label], outcome = outcome.output, outcome.cell
            self._cells[task.label] = outcome

    @contextmanager
    def _attempt(self, blank: CellResult) -> Iterator[None]:
        """The block is timed, and whatever goes wrong in it, even a timeout, costs only this one cell."""
        label = blank.task.label
        start = self._start(label)
        try:
            yield
        except (Exception, TimedOut) as error:
            is_late = isinstance(error, TimedOut)
            if is_late:
                self._timed_out.add(label)
            why = RunError(timeout_message(self._workload.timeout or 0)) if is_late else error
            self._cells[label] = failed_cell(blank, why)
            self._ungraded.pop(label, None)
            self._has_bad_input |= isinstance(why, InputError)
            self._worker_fault = self._worker_fault or lack_behind(why)
            error.__traceback__ = None  # Its frames hold the task's tensors, and are in a cycle.
        self.activity.label = ""
        self._seconds[label] += time.monotonic() - start

    def _start(self, label: str) -> float:
        """Returns the time."""
        if self._workload.timeout:
            _ = weights.load_model, scoring.CausalScorer  # Importing these is not the first task's time.
        self.activity.on_task, self.activity.label = time.monotonic(), label
        if self._workload.timeout:
            self._worker.report_now()
        return self.activity.on_task

    def _check_after(self, task: Task, shared: SharedModel) -> None:
        """Raises if the device has broken, or the checkpoint's files have changed."""
        cell = self._cells[task.label]
        if not cell.is_done:
            suspect = Culprit(self._workload.name, self._job.spec.name, task.label, cell.error)
            self._worker.check_after_failure(shared.device, suspect)
        shared.fetched.check_unchanged()
        if task.label in self._timed_out:  # It may have been stopped half way through changing a model.
            shared.unload()
            if reference := self._models.get(self._job.references.get(task.label)):
                reference.set_aside("A task that was using it was stopped by the timeout.")

    def _fail(self, tasks: list[Task], error: Exception) -> None:
        for task in tasks:
            self._ungraded.pop(task.label, None)
            blank = blank_cell(self._job.spec, task.info, provenance_of(self._job.spec))
            self._cells[task.label] = failed_cell(blank, error)


def partition(run: Callable[..., Any], job: Job, *arguments: Any) -> Delayed:
    """One checkpoint's task for Dask. Its key is new each time, so Dask never reuses a result."""
    delayed = dask.delayed(run, name="evaluate", pure=False)
    return delayed(job, *arguments, dask_key_name=f"evaluate-{uuid.uuid4().hex}")
