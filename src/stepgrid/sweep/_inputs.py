"""Fetching what a job needs: its references, and then its own checkpoint.

A reference is read into memory and its files are let go before anything else is fetched. So no job
holds files while it waits for more, and a disk budget of a single checkpoint is enough.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from stepgrid import scoring, weights
from stepgrid._support import logger, quiet
from stepgrid.checkpoints import Spec
from stepgrid.errors import StorageError
from stepgrid.measures.private_api import SharedModel, Task
from stepgrid.sweep._references import NotInGrid
from stepgrid.sweep._runtime import Runtime, holding
from stepgrid.sweep._workload import Job, Workload


@dataclass(frozen=True)
class Inputs:
    job: Job  # It has grown to all tasks if the weights have changed since it was planned.
    fetched: "weights.Fetched | None"  # None if no task needs the checkpoint.
    references: Mapping[str, SharedModel | Exception]  # By the label of the task.

    def release(self) -> None:
        if self.fetched:
            self.fetched.release()


class _WantedReference(NamedTuple):
    spec: Spec
    with_weights: bool
    device: str | None


def fetch_inputs(job: Job, workload: Workload, runtime: Runtime) -> Inputs:
    tasks = [task for task in workload.tasks_of(job) if _needs_checkpoint(task, job)]
    if not tasks:
        return Inputs(job, None, {})
    weights.choose_device(job.spec.device)  # A missing GPU should cost no download.
    references = _references_of(job, tasks, workload, runtime)
    can_run = [
        task
        for task in tasks
        if task.reference is None or isinstance(references.get(task.label), SharedModel)
    ]
    fetched = _fetch(job.spec, any(task.needs_weights for task in can_run), job.version, workload, runtime)
    if job.labels is not None and fetched.version != job.version:
        # The branch moved after planning, so the stored cells are of other weights.
        fetched.release()
        return fetch_inputs(Job(job.spec, job.references), workload, runtime)
    return Inputs(job, fetched, references)


def _needs_checkpoint(task: Task, job: Job) -> bool:
    return not task.is_group and not isinstance(job.references.get(task.label), NotInGrid)


def _fetch(
    spec: Spec, with_weights: bool, known_version: str | None, workload: Workload, runtime: Runtime
) -> "weights.Fetched":
    logger.debug("Fetching %s from %s.", spec.name, spec.source)
    fetcher = weights.Fetcher(
        spec,
        weights=with_weights,
        budget=workload.disk_budget,
        known_version=known_version,
        cancellation=runtime.state_of(workload).cancellation,
    )
    with quiet():
        return fetcher.fetch()


def _references_of(
    job: Job, tasks: list[Task], workload: Workload, runtime: Runtime
) -> dict[str, SharedModel | Exception]:
    """The worker keeps the latest job's references, since the next job is likely to have the same."""
    specs = {task.label: spec for task in tasks if isinstance(spec := job.references.get(task.label), Spec)}
    if not specs:
        return {}
    need_weights = {spec for label, spec in specs.items() if workload.tasks[label].needs_weights}
    wanted = {
        label: _WantedReference(spec, spec in need_weights, job.spec.device) for label, spec in specs.items()
    }
    state = runtime.state_of(workload)
    with holding(state.loading_references, state.cancellation):
        state.references = {
            key: held
            for key, held in state.references.items()
            if key in wanted.values() and _is_reusable(held)
        }
        for key in wanted.values():
            if key not in state.references:
                state.references[key] = _load_reference(key, workload, runtime)
        return {label: state.references[key] for label, key in wanted.items()}


def _is_reusable(held: SharedModel | Exception) -> bool:
    """A broken reference is not fetched again for every step, but a download that failed may yet succeed."""
    return held.is_usable if isinstance(held, SharedModel) else not isinstance(held, StorageError)


def _load_reference(
    wanted: _WantedReference, workload: Workload, runtime: Runtime
) -> SharedModel | Exception:
    state, device = runtime.state_of(workload), weights.choose_device(wanted.device)
    try:
        with _fetch(wanted.spec, wanted.with_weights, None, workload, runtime) as fetched:
            model = SharedModel(
                wanted.spec, fetched, device, workload.options, state.plan_cache, state.cancellation
            )
            # Loading changes torch's defaults for a moment, so nothing may be scored meanwhile.
            # A grader may be drawing random numbers on another thread, so those are left alone.
            with (
                runtime.turn_on_device(state.cancellation),
                scoring.default_torch_state(device, seed=False),
                quiet(),
            ):
                model.read_into_memory(with_weights=wanted.with_weights)
            fetched.check_unchanged()
    except Exception as error:
        return error
    return model
