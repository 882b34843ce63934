"""The bag of load-and-evaluate tasks, for callers who run it themselves."""

from collections.abc import Iterable
from typing import Any

import dask
import dask.bag

from stepgrid._support import require_model_libraries, warn
from stepgrid.checkpoints import Checkpoint, specs_of
from stepgrid.errors import InputError
from stepgrid.results import to_record
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._workload import Job, References, Workload
from stepgrid.sweep.planning import bundles_of, check_compatibility, check_transforms, job_for, prepare
from stepgrid.sweep.worker import WorkerState, check_nesting, current_worker_state, partition, run_job

_NEED_A_STORE = ("output_dir", "skip_if_exists", "overwrite", "client", "progress")


class _InProcessBag(dask.bag.Bag):
    """Dask's default for bags, a pool of processes, would load a model and a plan for every core."""

    __dask_scheduler__ = staticmethod(dask.get)


def to_bag(checkpoints: Iterable[Checkpoint], tasks: Any, **scoring_options: Any) -> dask.bag.Bag:
    """A lazy bag of records, with a partition for each checkpoint and its transforms. Nothing is stored.

    A record is a dict for one cell: `family`, `size`, `seed`, `step`, `task`, `status`, `error`,
    `metrics`, `host`, `device` and `seconds`. Keys that start with an underscore are private.
    The options are those of `evaluate` that concern scoring.
    """
    require_model_libraries()
    if refused := [name for name in _NEED_A_STORE if name in scoring_options]:
        raise InputError(f"to_bag only builds the bag, so it takes no {refused[0]}. Use `evaluate`.")
    grid, settings = specs_of(checkpoints), Settings.checked(**{"items": False, **scoring_options})
    check_nesting(settings.disk_budget)
    prepared = prepare(tasks, settings)
    specs, transforms = prepared.transforms.keyed(grid), prepared.transforms.by_key
    check_compatibility(specs, prepared.tasks)
    check_transforms(specs, transforms)
    workload, references = Workload(prepared.tasks, settings, transforms), References(specs, prepared.tasks)
    shared = dask.delayed(workload, name=workload.name, traverse=False)
    state = dask.delayed(WorkerState(), name=f"{workload.name}-state", traverse=False)
    jobs = (job_for(bundle, lambda spec: Job(spec, references.of(spec))) for bundle in bundles_of(specs))
    partitions = [partition(_records_of, job, shared, state) for job in jobs]
    bag = dask.bag.from_delayed(partitions)
    return _InProcessBag(bag.dask, bag.name, bag.npartitions)


def _records_of(job: Job, workload: Workload, outside_workers: WorkerState) -> list[dict[str, Any]]:
    result = run_job(job, workload, current_worker_state(outside_workers))
    for notice in result.notices:
        warn(notice)
    return [to_record(cell) for each in (result, *result.companions) for cell in each.cells]
