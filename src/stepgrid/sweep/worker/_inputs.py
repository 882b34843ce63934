"""Fetching what a job needs: its references, and then its own checkpoint.

A reference is read into memory and its files are let go before anything else is fetched. So no job
holds files while it waits for more, and a disk budget of a single checkpoint is enough.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from stepgrid import scoring, weights
from stepgrid._support import Cancellation, announcing_to, logger, quiet, reason, reason_with_traceback
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, RunError, StorageError
from stepgrid.results import NO_REFERENCE
from stepgrid.runtime import SharedModel, check_before_download, may_be_too_large
from stepgrid.sweep._workload import Job, NotInGrid, Workload, identify_reference
from stepgrid.sweep.worker._state import WorkerState, holding
from stepgrid.tasks import Task, check_task


@dataclass(frozen=True)
class Inputs:
    job: Job  # It has grown to all tasks if the weights have changed since it was planned.
    fetched: "weights.Fetched | None"  # None if no task needs the checkpoint.
    references: Mapping[str, SharedModel | Exception]  # By the label of the task.
    refusals: Mapping[str, InputError] = field(default_factory=dict)  # Likewise. See `Measure.check`.
    staged: Any = None  # The checkpoint's tensors, if the runtime has read them ahead.

    def can_run(self, task: Task) -> bool:
        has_reference = task.reference is None or isinstance(self.references.get(task.label), SharedModel)
        return has_reference and task.label not in self.refusals

    def release(self) -> None:
        if self.fetched:
            self.fetched.release()

    def reference_text(self, task: Task) -> str:
        """What the cell's provenance is to say of the task's reference."""
        if isinstance(held := self.references.get(task.label), SharedModel):
            return identify_reference(held.spec, held.fetched.version)
        is_first_step = task.reference == "previous" and self.job.references[task.label] is None
        return NO_REFERENCE if is_first_step else ""

    def reference_model(self, task: Task) -> SharedModel | None:
        """Raises if the task has a reference that could not be had."""
        wanted, held = self.job.references.get(task.label), self.references.get(task.label)
        if isinstance(wanted, NotInGrid):
            raise InputError(wanted.problem)
        if isinstance(held, Exception):
            assert wanted is not None
            raise RunError(
                f"Its reference, {wanted.name}, could not be loaded. {reason_with_traceback(held)}"
            ) from held
        return held


class _WantedReference(NamedTuple):
    spec: CheckpointSpec
    with_weights: bool
    device: str | None


def fetch_inputs(
    job: Job, workload: Workload, worker: WorkerState, cancellation: Cancellation | None = None
) -> Inputs:
    """`cancellation` is the job's own, if it can be called off apart from its sweep."""
    state = worker.state_of(workload)
    with announcing_to(state.announce):
        return _Fetching(workload, worker, cancellation or state.cancellation).inputs_of(job)


def _needs_checkpoint(task: Task, job: Job) -> bool:
    return not task.is_group and not isinstance(job.references.get(task.label), NotInGrid)


def _is_reusable(held: SharedModel | Exception) -> bool:
    """A broken reference is not fetched again for every step, but a download that failed may yet succeed."""
    return held.is_usable if isinstance(held, SharedModel) else not isinstance(held, StorageError)


class _Fetching:
    def __init__(self, workload: Workload, worker: WorkerState, cancellation: Cancellation) -> None:
        self._workload, self._worker, self._cancellation = workload, worker, cancellation
        self._state = worker.state_of(workload)

    def inputs_of(self, job: Job) -> Inputs:
        tasks = [task for task in self._workload.tasks_of(job) if _needs_checkpoint(task, job)]
        if not tasks:
            return Inputs(job, None, {})
        device, runtime = self._worker.device(job.spec.device), self._state.runtime
        runtime.backend_on(device)  # A missing GPU or back end should cost no download.
        refusals = self._refusals(job, tasks)
        references = self._references_of(job, [task for task in tasks if task.label not in refusals])
        inputs = Inputs(job, None, references, refusals)
        can_run = list(filter(inputs.can_run, tasks))
        # A plain function may never load the model.
        shares_model = any(task.needs_weights and not task.is_function for task in can_run)
        check_fit = partial(self._check_fit, job.spec, generates=any(task.generates for task in can_run))
        fetched = self._fetch(
            job.spec,
            weights=any(task.needs_weights for task in can_run),
            known_version=job.version,
            before_download=check_fit if shares_model else None,
        )
        if job.labels is not None and fetched.version != job.version:
            # The branch moved after planning, so the stored cells are of other weights.
            fetched.release()
            whole = Job(job.spec, job.references)
            whole.given_up = job.given_up
            return self.inputs_of(whole)
        return replace(
            inputs, fetched=fetched, staged=runtime.stage(fetched, device) if shares_model else None
        )

    def _refusals(self, job: Job, tasks: list[Task]) -> dict[str, InputError]:
        """What tasks say to the small files, until they have accepted one checkpoint of the run.

        Any other fault is left for the task's own turn.
        """
        spec, accepted, refusals = job.spec, self._state.accepted, {}
        unsure = [task for task in tasks if task.checks and (task.label, spec.run) not in accepted]
        needs_download = any(isinstance(part, weights.Branch) for part in spec.parts.values())
        without_weights = cache(
            lambda other: self._load_reference(_WantedReference(other, False, spec.device))
        )
        for task in unsure if needs_download else ():
            wanted = job.references.get(task.label)
            if task.reference is not None and wanted is None:
                continue
            model, reference = without_weights(spec), without_weights(wanted) if wanted else None
            if isinstance(model, Exception) or isinstance(reference, Exception):
                continue
            try:
                with self._worker.turn_on_device(self._cancellation):
                    check_task(task, model, reference)
            except InputError as refusal:
                refusals[task.label] = refusal
                continue
            except Exception as error:
                logger.debug("%s could not be checked before the download. %s", task.label, reason(error))
            accepted.add((task.label, spec.run))
        return refusals

    def _fetch(self, spec: CheckpointSpec, **options: Any) -> "weights.Fetched":
        logger.debug("Fetching %s from %s.", spec.name, spec.source)
        budget = self._workload.disk_budget
        with quiet():
            return weights.Fetcher(spec, budget=budget, cancellation=self._cancellation, **options).fetch()

    def _check_fit(
        self, spec: CheckpointSpec, download_size: int, *, generates: bool = False, is_reference: bool = False
    ) -> None:
        device, runtime, counts = self._worker.device(spec.device), self._state.runtime, self._state.params
        is_known = spec.params or spec.model_name in counts
        if not is_known and may_be_too_large(download_size, runtime, device):
            config = weights.peek_config(spec)
            with self._worker.turn_on_device(self._cancellation):  # It borrows torch's default dtype.
                counts[spec.model_name] = weights.count_parameters(config)
        if params := spec.params or counts.get(spec.model_name):
            check_before_download(
                spec, params, runtime, device, generates=generates, is_reference=is_reference
            )

    def _references_of(self, job: Job, tasks: list[Task]) -> dict[str, SharedModel | Exception]:
        """The worker keeps the latest job's references, since the next job is likely to have the same."""
        specs = {
            t.label: spec for t in tasks if isinstance(spec := job.references.get(t.label), CheckpointSpec)
        }
        if not specs:
            return {}
        need_weights = {spec for label, spec in specs.items() if self._workload.tasks[label].needs_weights}
        wanted = {
            label: _WantedReference(spec, spec in need_weights, job.spec.device)
            for label, spec in specs.items()
        }
        state = self._state
        with holding(state.loading_references, self._cancellation):
            state.references = {
                key: held
                for key, held in state.references.items()
                if key in wanted.values() and _is_reusable(held)
            }
            for key in wanted.values():
                if key not in state.references:
                    state.references[key] = self._load_reference(key)
            held = {label: state.references[key] for label, key in wanted.items()}
        for label, model in held.items():
            # The step before serves only once, and a disk budget leaves no room for states.
            if isinstance(model, SharedModel) and self._workload.tasks[label].reference != "previous":
                model.may_spill = self._workload.disk_budget is None
        return held

    def _load_reference(self, wanted: _WantedReference) -> SharedModel | Exception:
        state, device = self._state, self._worker.device(wanted.device)
        check_fit = partial(self._check_fit, replace(wanted.spec, device=wanted.device), is_reference=True)
        try:
            with self._fetch(
                wanted.spec,
                weights=wanted.with_weights,
                before_download=check_fit if wanted.with_weights else None,
            ) as fetched:
                model = SharedModel(wanted.spec, fetched, device, state.runtime)
                # Loading changes torch's defaults for a moment, so nothing may be scored meanwhile.
                # A grader may be drawing random numbers on another thread, so those are left alone.
                with (
                    self._worker.turn_on_device(self._cancellation),
                    scoring.default_torch_state(device, seed=False),
                    quiet(),
                ):
                    model.read_into_memory(with_weights=wanted.with_weights)
                fetched.check_unchanged()
        except (weights.HostError, weights.AllowanceError):
            raise  # These concern the whole job.
        except Exception as error:
            return error
        return model
