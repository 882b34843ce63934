"""What a job needs: the references and parents that the worker holds, and then its own checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from stepgrid import weights
from stepgrid._support import Cancellation, announcing_to, logger, reason, reason_with_traceback
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, RunError
from stepgrid.labels import ingredients_of
from stepgrid.results import NO_REFERENCE
from stepgrid.runtime import SharedModel
from stepgrid.sweep._workload import Job, NotInGrid, Workload, identify_reference
from stepgrid.sweep.worker._fetching import Fetching, Held, Wanted
from stepgrid.sweep.worker._state import WorkerState
from stepgrid.tasks import Task, check_task


@dataclass(frozen=True)
class Inputs:
    """For a job and its companions."""

    jobs: Sequence[Job]  # One has grown to all tasks if its weights have changed since it was planned.
    fetched: "weights.Fetched | None" = None  # None if no task needs the checkpoint.
    held: Mapping[CheckpointSpec, Held] = field(default_factory=dict)
    refusals: Mapping[tuple[str, str], InputError] = field(default_factory=dict)  # By family and task.
    staged: Any = None  # The checkpoint's tensors, if the runtime has read them ahead.

    def can_run(self, job: Job, task: Task) -> bool:
        reference = job.references.get(task.label)
        has_reference = task.reference is None or (
            isinstance(reference, CheckpointSpec) and self._holds(reference.ingredients)
        )
        is_refused = (job.spec.family, task.label) in self.refusals
        return has_reference and not is_refused and self._holds(job.spec.ingredients[1:])

    def release(self) -> None:
        if self.fetched:
            self.fetched.release()

    def version_of(self, job: Job) -> str:
        """Empty if some of the weights that go into it could not be had."""
        parents = job.spec.ingredients[1:]
        if not (self.fetched and self._holds(parents)):
            return ""
        return job.spec.version_from(iter([self.fetched.version, *self._versions_of(parents)]))

    def reference_text(self, job: Job, task: Task) -> str:
        """What the cell's provenance is to say of the task's reference."""
        reference = job.references.get(task.label)
        if isinstance(reference, CheckpointSpec) and self._holds(reference.ingredients):
            return identify_reference(
                reference, reference.version_from(iter(self._versions_of(reference.ingredients)))
            )
        return NO_REFERENCE if task.reference == "previous" and reference is None else ""

    def require_for(self, job: Job, task: Task) -> None:
        """Raises if the task has refused the checkpoint, or needs another that could not be had."""
        reference = job.references.get(task.label)
        if refusal := self.refusals.get((job.spec.family, task.label)):
            raise refusal
        if isinstance(reference, NotInGrid):
            raise InputError(reference.problem)
        needed = {"reference": reference.ingredients if reference else [], "parent": job.spec.ingredients[1:]}
        for role, specs in needed.items():
            for spec in specs:
                if isinstance(error := self.held.get(spec), Exception):
                    raise RunError(
                        f"Its {role}, {spec.name}, could not be loaded. {reason_with_traceback(error)}"
                    ) from error

    def held_model(self, spec: CheckpointSpec) -> SharedModel:
        model = self.held[spec]
        assert isinstance(model, SharedModel)
        return model

    def _holds(self, specs: Sequence[CheckpointSpec]) -> bool:
        return all(isinstance(self.held.get(spec), SharedModel) for spec in specs)

    def _versions_of(self, specs: Sequence[CheckpointSpec]) -> list[str]:
        return [self.held_model(spec).fetched.version for spec in specs]


def fetch_inputs(
    job: Job, workload: Workload, worker: WorkerState, cancellation: Cancellation | None = None
) -> Inputs:
    """`cancellation` is the job's own, if it can be called off apart from its sweep."""
    state = worker.state_of(workload)
    with announcing_to(state.announce):
        return _Gathering(job, workload, worker, cancellation or state.cancellation).inputs_of(
            job.with_companions
        )


def _needs_checkpoint(task: Task, job: Job) -> bool:
    return not task.is_group and not isinstance(job.references.get(task.label), NotInGrid)


class _Gathering:
    def __init__(self, job: Job, workload: Workload, worker: WorkerState, cancellation: Cancellation) -> None:
        self._intact, self._for_later = job.spec.intact, job.parents_of_next
        self._workload, self._worker, self._cancellation = workload, worker, cancellation
        self._state, self._fetching = worker.state_of(workload), Fetching(workload, worker, cancellation)

    def inputs_of(self, jobs: Sequence[Job]) -> Inputs:
        spec = self._intact
        cells = [
            (job, task)
            for job in jobs
            for task in self._workload.tasks_of(job)
            if _needs_checkpoint(task, job)
        ]
        if not cells:
            return Inputs(jobs)
        device, runtime = self._worker.device(spec.device), self._state.runtime
        runtime.backend_on(device)  # A missing GPU or back end should cost no download.
        refusals = self._refusals(cells)
        accepted = [(job, task) for job, task in cells if (job.spec.family, task.label) not in refusals]
        inputs = Inputs(jobs, None, self._held_for(accepted), refusals)
        can_run = [(job, task) for job, task in cells if inputs.can_run(job, task)]
        needs_weights = any(task.needs_weights for _, task in can_run)
        # A plain function may never load the model.
        shares_model = any(task.needs_weights and not task.is_function for _, task in can_run)
        check_fit = partial(
            self._fetching.check_fit, spec, generates=any(task.generates for _, task in can_run)
        )
        fetched = self._fetching.fetch(
            spec,
            weights=needs_weights,
            known_version=next((ingredients_of(job.version)[0] for job in jobs if job.version), None),
            before_download=check_fit if shares_model else None,
        )
        inputs = replace(inputs, fetched=fetched)
        if moved := [
            job for job in jobs if job.labels is not None and inputs.version_of(job) not in (job.version, "")
        ]:
            # The branch moved after planning, so the stored cells are of other weights.
            fetched.release()
            return self.inputs_of([job.with_all_tasks() if job in moved else job for job in jobs])
        if needs_weights and spec in self._for_later:
            self._fetching.hold_too(Wanted(spec, True, spec.device), fetched, len(self._for_later))
        return replace(inputs, staged=runtime.stage(fetched, device) if shares_model else None)

    def _refusals(self, cells: Sequence[tuple[Job, Task]]) -> dict[tuple[str, str], InputError]:
        """What tasks say to the small files, until they have accepted one checkpoint of the run.

        Any other fault is left for the task's own turn.
        """
        spec, accepted, refusals = self._intact, self._state.accepted, {}
        needs_download = any(isinstance(part, weights.Branch) for part in spec.parts.values())
        without_weights = cache(lambda other: self._fetching.load(Wanted(other.intact, False, spec.device)))
        for job, task in cells if needs_download else ():
            wanted, is_known = job.references.get(task.label), (task.label, job.spec.run) in accepted
            if not task.checks or is_known or (task.reference is not None and wanted is None):
                continue
            model, reference = without_weights(spec), without_weights(wanted) if wanted else None
            if isinstance(model, Exception) or isinstance(reference, Exception):
                continue
            try:
                with self._worker.turn_on_device(self._cancellation):
                    check_task(task, model, reference)
            except InputError as refusal:
                refusals[job.spec.family, task.label] = refusal
                continue
            except Exception as error:
                logger.debug("%s could not be checked before the download. %s", task.label, reason(error))
            accepted.add((task.label, job.spec.run))
        return refusals

    def _held_for(self, cells: Sequence[tuple[Job, Task]]) -> dict[CheckpointSpec, Held]:
        with_weights: dict[CheckpointSpec, bool] = {}
        for job, task in cells:
            reference = job.references.get(task.label)
            of_reference = reference.ingredients if isinstance(reference, CheckpointSpec) else []
            for spec in (*of_reference, *job.spec.ingredients[1:]):
                with_weights[spec] = with_weights.get(spec, False) or task.needs_weights
        wanted = [Wanted(spec, is_needed, self._intact.device) for spec, is_needed in with_weights.items()]
        held = self._fetching.hold(wanted, self._for_later)
        for job, task in cells:
            # The step before serves only once, and a disk budget leaves no room for states.
            model = (
                held.get(reference)
                if isinstance(reference := job.references.get(task.label), CheckpointSpec)
                else None
            )
            if isinstance(model, SharedModel) and task.reference != "previous":
                model.may_spill = self._workload.disk_budget is None
        return held
