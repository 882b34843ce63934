"""The bag of load-and-evaluate tasks."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import dask
import dask.bag
from dask.delayed import Delayed

from stepgrid._support import byte_count
from stepgrid.checkpoints import Checkpoint, Spec, specs_of
from stepgrid.errors import InputError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Summary, Task, window_too_long
from stepgrid.sweep._job import run_job
from stepgrid.sweep._tasks import prepare
from stepgrid.sweep._workload import Job, Workload

_NEED_A_STORE = ("output_dir", "skip_if_exists", "overwrite", "client", "progress")


class _InProcessBag(dask.bag.Bag):
    """Dask's default for bags, a pool of processes, would load a model and a plan for every core."""

    __dask_scheduler__ = staticmethod(dask.get)


def to_bag(checkpoints: Iterable[Checkpoint], tasks: Any, **scoring_options: Any) -> dask.bag.Bag:
    """A lazy bag of records, with one partition for each checkpoint. Nothing is stored.

    A record is a dict for one cell: `family`, `size`, `seed`, `step`, `task`, `status`, `error`,
    `metrics`, `host`, `device` and `seconds`. Keys that start with an underscore are private.
    The options are those of `evaluate` that concern scoring.
    """
    for name in _NEED_A_STORE:
        if name in scoring_options:
            raise InputError(f"to_bag only builds the bag, so it takes no {name}. Use `evaluate`.")
    specs = specs_of(checkpoints)
    budget = disk_budget_in_bytes(scoring_options.pop("disk_budget", None))
    scoring_options.setdefault("items", False)
    options = Options.checked(**scoring_options)
    prepared = prepare(tasks, options).tasks
    refuse_misfits(specs, prepared)
    workload = Workload(prepared, options, budget)
    shared = dask.delayed(workload, name=workload.name, traverse=False)
    bag = dask.bag.from_delayed([partition(Job(spec), shared) for spec in specs])
    return _InProcessBag(bag.dask, bag.name, bag.npartitions)


def partition(job: Job, workload: Workload | Delayed | str) -> Delayed:
    """One checkpoint's part of the bag. Its key is new each time, so Dask never reuses a result."""
    return _delayed_job(job, workload, dask_key_name=f"evaluate-{uuid.uuid4().hex}")


_delayed_job = dask.delayed(run_job, name="evaluate", pure=False)


def disk_budget_in_bytes(disk_budget: str | float | None) -> int | None:
    return None if disk_budget is None else byte_count("disk_budget", disk_budget)


def refuse_misfits(specs: Sequence[Spec], tasks: Sequence[Task | Summary]) -> None:
    """Tasks that some model cannot do, as far as its suite or its config alone can tell."""
    generating = [task.info.label for task in tasks if isinstance(task, Task) and task.generates]
    window = max((task.window or 0 for task in tasks if isinstance(task, Task)), default=0)
    if not (generating or window):
        return
    from lm_eval.models.utils import resolve_max_length

    from stepgrid.weights import kind_of, peek_config

    for spec in {(spec.family, spec.size): spec for spec in specs}.values():
        config = peek_config(spec) if window or spec.masked is None else None
        if generating and (spec.masked or (config and kind_of(config) == "masked")):
            raise InputError(
                f"{generating[0]} generates text, which the masked model {spec.model_name} cannot. "
                "Leave out the task, or evaluate that model separately."
            )
        if config and window > (most := resolve_max_length(config, default=window)):
            raise window_too_long(window, most, spec.model_name)
