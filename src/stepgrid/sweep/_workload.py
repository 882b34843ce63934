"""What passes between caller and workers: one workload, and a job and a result for each checkpoint."""

import socket
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from stepgrid import weights
from stepgrid._support import digest, nearest, reason, reason_with_traceback
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, NotFoundError, RunError
from stepgrid.labels import transforms_in
from stepgrid.results import (
    CURRENT_RULES,
    CellResult,
    CheckpointLabels,
    Provenance,
    TaskInfo,
    software_versions,
)
from stepgrid.sweep._settings import Settings
from stepgrid.tasks import Reference, Task
from stepgrid.users_code import OtherReleaseError, Portable

_LACKS = (ImportError, FileNotFoundError, PermissionError, OtherReleaseError)


@dataclass(frozen=True)
class NotInGrid:
    problem: str


Resolved = CheckpointSpec | NotInGrid | None  # None stands for the step before a run's first.


class References:
    def __init__(self, specs: Sequence[CheckpointSpec], tasks: Iterable[Task]) -> None:
        self.by_label = {task.label: task.reference for task in tasks if task.reference is not None}
        self._runs: dict[tuple[str, str, int], list[CheckpointSpec]] = defaultdict(list)
        for spec in sorted(specs, key=lambda spec: spec.step) if self.by_label else ():
            self._runs[spec.run].append(spec)

    def of(self, spec: CheckpointSpec) -> dict[str, Resolved]:
        """By the label of each task that has a reference."""
        return {label: self._resolve(spec, reference) for label, reference in self.by_label.items()}

    def of_cells(
        self, cells: pd.DataFrame, specs: Sequence[CheckpointSpec]
    ) -> Iterator[tuple[Any, Resolved]]:
        """Each stored cell of a task that has a reference, with what that reference is now."""
        compared = cells[cells["task"].isin(list(self.by_label))]
        for row in compared[["number", "task", "reference"]].itertuples():
            yield row, self.of(specs[row.number])[row.task]

    def _resolve(self, spec: CheckpointSpec, reference: Reference) -> Resolved:
        run = self._runs[spec.run]
        match reference:
            case CheckpointSpec():
                return reference
            case "first":
                return run[0]
            case "last":
                return run[-1]
            case "previous":
                return next((other for other in reversed(run) if other.step < spec.step), None)
        by_step = {other.short_step: other for other in run} | {other.step: other for other in run}
        return by_step.get(int(reference)) or NotInGrid(
            f"The reference, step {reference}, is not among this run's steps in the grid. "
            f"{nearest(reference, [other.step for other in run])} Or add it to the grid, or give a "
            "Checkpoint."
        )


def identify_reference(reference: CheckpointSpec, version: str) -> str:
    """What a cell's provenance says of its reference. A stored cell is reused only while this matches."""
    return f"{reference.id}@{version}"


class Workload:
    """The tasks and options that all of a sweep's jobs share. It is sent to each worker once.

    This and `Job` are plain classes because Dask searches dataclasses and tuples for tasks of its own.
    """

    def __init__(self, tasks: Sequence[Task], settings: Settings, transforms: Mapping[str, Portable]) -> None:
        """`transforms` are by their keys."""
        self.transforms = transforms
        self.name = f"stepgrid-{uuid.uuid4().hex}"
        self.tasks = {task.label: replace(task, item_text=None) for task in tasks}
        self.options, self.run_options = settings.options, settings.run_options
        self.disk_budget, self.timeout = settings.disk_budget, settings.timeout

    def tasks_of(self, job: "Job") -> list[Task]:
        return [self.tasks[label] for label in (self.tasks if job.labels is None else job.labels)]

    def __dask_tokenize__(self) -> str:
        return self.name


class Job:
    """The work on one checkpoint.

    Attributes:
        references: For each task that has one, the checkpoint to compare with.
        labels: The tasks to compute, or None for all of them.
        version: The weights that the other tasks were computed with.
        finished: The results of those other tasks, if a group needs them.
        given_up: Why some tasks are not to be tried again, by label. Each has cost a worker.
        companions: Jobs on the same files, under other transforms. They share this one's fetch and load.
        parents_of_next, lane: As in `Bundle`.
    """

    def __init__(
        self,
        spec: CheckpointSpec,
        references: Mapping[str, Resolved],
        labels: Sequence[str] | None = None,
        version: str | None = None,
        finished: Sequence[CellResult] = (),
    ) -> None:
        self.spec, self.references = spec, references
        self.labels, self.version, self.finished = labels, version, finished
        self.given_up: dict[str, str] = {}
        self.companions: Sequence[Job] = ()
        self.parents_of_next: Sequence[CheckpointSpec] = ()
        self.lane: int | None = None

    @property
    def with_companions(self) -> list["Job"]:
        return [self, *self.companions]

    @property
    def by_name(self) -> dict[str, "Job"]:
        """It and its companions, by the names of their checkpoints."""
        return {job.spec.name: job for job in self.with_companions}

    def with_all_tasks(self) -> "Job":
        whole = Job(self.spec, self.references)
        whole.given_up = self.given_up
        return whole

    def refuse_if_given_up(self, label: str) -> None:
        if label in self.given_up:
            raise RunError(self.given_up[label])


@dataclass(frozen=True)
class Culprit:
    """The task that was running when a worker's GPU broke."""

    sweep: str
    checkpoint: str
    label: str
    error: str


@dataclass(frozen=True)
class WorkerFault:
    """Why a job failed on one worker, though it may succeed on another."""

    reason: str
    affects_all_jobs: bool = True
    is_a_lack: bool = False  # Of a file or a package. Only another worker's success shows whose fault it is.
    culprit: Culprit | None = None  # It may be of another job, whose own result a restart would lose.


@dataclass(frozen=True)
class JobResult:
    spec: CheckpointSpec
    cells: Sequence[CellResult]
    notices: Sequence[str] = ()  # Warnings for the caller, who may be on another machine.
    has_bad_input: bool = False  # Whether a cell failed because of an argument or a user's file.
    worker_fault: WorkerFault | None = None
    ends_sweep: str = ""  # Why no further job can succeed.
    companions: Sequence["JobResult"] = ()

    @classmethod
    def together(cls, results: Sequence["JobResult"]) -> "JobResult":
        """Of a job and its companions. The first speaks for all of what was wrong with the worker."""
        faults = [result.worker_fault for result in results if result.worker_fault]
        fault = min(faults, key=lambda fault: fault.is_a_lack, default=None)
        return replace(results[0], worker_fault=fault, companions=results[1:])


def lack_behind(error: BaseException | None) -> WorkerFault | None:
    """If the error came of something that this worker cannot find, and another might."""
    while error is not None:
        is_of_hub = isinstance(error, NotFoundError) and not isinstance(error, weights.NotHereError)
        if isinstance(error, _LACKS) and not is_of_hub:
            return WorkerFault(reason(error), is_a_lack=True)
        error = None if is_of_hub else error.__cause__ or error.__context__
    return None


def blank_cell(spec: CheckpointSpec, task: TaskInfo, provenance: Provenance) -> CellResult:
    return CellResult(CheckpointLabels(*spec.labels), task, provenance=provenance, seconds=0.0)


def provenance_of(spec: CheckpointSpec) -> Provenance:
    """What is known before the checkpoint has been fetched."""
    return Provenance(source=spec.origin, params=spec.params, tokens=spec.tokens, host=socket.gethostname())


def with_weights(provenance: Provenance, fetched: "weights.Fetched", version: str, device: str) -> Provenance:
    """What is known once it has. A transformed model's hashes are marked, to tell it from the intact."""
    listing, transforms = fetched.listings.get("model"), transforms_in(version)
    mark = f":{digest(transforms)[:16]}" if transforms else ""
    return replace(
        provenance,
        version=version,
        commit=listing.commit if listing else "",
        weights=" ".join(hashed + mark for hashed in fetched.weight_hashes if version),
        software=software_versions(),
        rules=CURRENT_RULES,
        device=device,
    )


def failed_cell(blank: CellResult, error: BaseException) -> CellResult:
    return replace(blank, status="failed", error=reason_with_traceback(error))


def failed_job(job: Job, workload: Workload, error: BaseException, *, host: str | None = None) -> JobResult:
    """With its companions. By default it failed on this host."""
    results = []
    for each in job.with_companions:
        provenance = provenance_of(each.spec)
        provenance = provenance if host is None else replace(provenance, host=host)
        blanks = (blank_cell(each.spec, task.info, provenance) for task in workload.tasks_of(each))
        results.append(
            JobResult(
                each.spec,
                [failed_cell(blank, error) for blank in blanks],
                has_bad_input=isinstance(error, InputError),
                ends_sweep=reason(error) if isinstance(error, weights.AllowanceError) else "",
            )
        )
    return JobResult.together(results)


def timeout_message(seconds: float) -> str:
    return f"It was stopped after running for longer than timeout={seconds:g} seconds."
