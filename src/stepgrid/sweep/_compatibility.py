"""Refusing, before any download, a sweep that could only fail or hang."""

from collections.abc import Sequence
from typing import Any

from stepgrid import weights
from stepgrid._support import quiet
from stepgrid.checkpoints import Spec
from stepgrid.errors import InputError
from stepgrid.measures.private_api import Task, context_too_long
from stepgrid.sweep._worker_state import is_inside_task, this_worker


def check_compatibility(specs: Sequence[Spec], tasks: Sequence[Task]) -> None:
    """Refuse tasks that some model cannot do, as far as its suite or its config alone can tell."""
    generating = [task.label for task in tasks if task.generates]
    context_length = max((task.context_length or 0 for task in tasks), default=0)
    if not (generating or context_length):
        return
    one_of_each_model = {(spec.family, spec.size): spec for spec in specs}
    for spec in one_of_each_model.values():
        with quiet():
            config = weights.peek_config(spec) if context_length or spec.masked is None else None
        if generating and (spec.masked or (config and weights.kind_of(config) == "masked")):
            raise InputError(
                f"{generating[0]} generates text, which the masked model {spec.model_name} cannot. "
                "Leave out the task, or evaluate that model separately."
            )
        if config and (most := weights.stated_max_length(config)) and context_length > most:
            raise context_too_long(context_length, most, spec.model_name)


def check_nesting(disk_budget: int | None, client: Any = None) -> None:
    """A sweep inside a task must not wait for what the outer sweep holds until that task ends."""
    if not is_inside_task():
        return
    if disk_budget is not None:
        raise InputError(
            "A sweep inside a task cannot have a disk_budget, since the outer sweep's checkpoints may fill "
            "it. Give its grid clean_cache=True instead."
        )
    worker = this_worker()
    if client and worker and client.scheduler.address == worker.scheduler.address:
        raise InputError(
            "A sweep inside a task cannot use that task's cluster, whose workers may all be waiting for it. "
            "Leave out client, and it runs within the task."
        )
