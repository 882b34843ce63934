"""What travels to workers: a job for each checkpoint, and one workload that all jobs share."""

import pickle
import sys
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cloudpickle

from stepgrid._support import Cancellation, reason
from stepgrid.checkpoints import Spec
from stepgrid.errors import InputError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Summary, Task
from stepgrid.results._records import Record

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Memory
    from stepgrid.weights import Fetched


class Job:
    """A plain class, since Dask would search a dataclass or tuple for tasks."""

    def __init__(
        self,
        spec: Spec,
        labels: Sequence[str] | None = None,
        version: str | None = None,
        finished: Sequence[Record] = (),
    ) -> None:
        self.spec = spec
        self.labels = labels  # the cells to compute; None for all
        self.version = version  # of the weights that the other cells were computed with
        self.finished = finished  # those other cells, if a summary needs them


class Workload:
    """A sweep's tasks and options. Each process that holds it adds state of its own."""

    def __init__(self, tasks: Sequence[Task | Summary], options: Options, disk_budget: int | None) -> None:
        self.name = f"stepgrid-{uuid.uuid4().hex}"
        self.infos = {task.info.label: task.info for task in tasks}
        self.options, self.disk_budget = options, disk_budget
        self.run_last = {task.info.label for task in tasks if isinstance(task, Task) and task.own_model}
        self.need_weights = {t.info.label for t in tasks if isinstance(t, Task) and t.needs_weights}
        self._tasks: dict[str, Task | Summary | bytes] = {task.info.label: task for task in tasks}
        self._start()

    def _start(self) -> None:
        self.cancellation = Cancellation()
        self.prefetched: dict[Spec, Future[Fetched | None]] = {}

    @cached_property
    def memory(self) -> "Memory":
        from stepgrid.measures._loaded_checkpoint import Memory

        return Memory()

    def task(self, label: str) -> Task | Summary:
        """Unpickled only now, in the task's thread: that imports large libraries, and may fail."""
        task = self._tasks[label]
        if isinstance(task, bytes):
            task = self._tasks[label] = pickle.loads(task)
        return task

    def labels(self, job: Job) -> Sequence[str]:
        return list(self.infos) if job.labels is None else job.labels

    def __getstate__(self) -> dict[str, Any]:
        tasks = {label: t if isinstance(t, bytes) else _pickled(t) for label, t in self._tasks.items()}
        shared = ("name", "infos", "options", "disk_budget", "run_last", "need_weights")
        return {name: vars(self)[name] for name in shared} | {"_tasks": tasks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def __dask_tokenize__(self) -> str:
        return self.name


def _pickled(task: Task | Summary) -> bytes:
    """With the user's own modules inside it, since workers may not have them."""
    already = cloudpickle.list_registry_pickle_by_value()
    modules: Iterable[Any] = [sys.modules[n] for n in task.modules if n in sys.modules and n not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(task)
    except Exception as error:
        raise InputError(
            f"The task {task.info.label} cannot be sent to workers ({reason(error)}). "
            "Open files, locks and connections inside its code, not beside it."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
