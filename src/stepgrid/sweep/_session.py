"""Carrying plans out on one executor, and passing each result to the store and the other sinks."""

import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from typing import Any, Protocol, Self

from stepgrid import weights
from stepgrid._support import sigterm_as_ctrl_c
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, StorageError
from stepgrid.results import CellResult
from stepgrid.store import Store
from stepgrid.suites import Run
from stepgrid.sweep._in_process import InProcessExecutor
from stepgrid.sweep._sinks import InBackground, Sink, StoreSink, WarningSink, log_result
from stepgrid.sweep._tree_sink import TreeSink
from stepgrid.sweep._workload import Job, JobResult, Workload
from stepgrid.sweep.planning import Bundle, Changes, Evaluator, Plan, abandon, bundles_of, job_for, parents_of
from stepgrid.sweep.worker import check_nesting, is_inside_task


class Executor(Protocol):
    @property
    def n_lanes(self) -> int:
        """How many workers there are, or are to be."""

    def has_room(self) -> bool:
        """Whether another job could be started, or fetched, without a wait."""

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> JobResult | None:
        """Wait for a job to finish; there must be one. On a cluster, None if none does within a second."""

    def close(self) -> None:
        """Call off whatever has not finished."""


class Session:
    """Within its block, `add` a plan at any time, and take each `next_result` until it `is_idle`."""

    def __init__(
        self, evaluator: Evaluator, client: Any, call: Mapping[str, Any], sinks: Sequence[Sink] = ()
    ) -> None:
        if client is not None and not hasattr(client, "register_plugin"):
            raise InputError(f"client must be a distributed.Client, not {client!r:.80}. Use Client(cluster).")
        check_nesting(evaluator.settings.disk_budget, client)
        self._evaluator, self._store, self._client, self._call = evaluator, evaluator.store, client, call
        self._runs: set[Run] = set()
        self._waiting: deque[tuple[Plan, Bundle]] = deque()
        self._arrived: deque[JobResult] = deque()  # A job's companions, which are given out one by one.
        self._under_way = 0
        self._has_recorded_call = self._has_stored_text = False
        self._ends_sweep = ""  # Why no further job can succeed.
        self._resources = ExitStack()
        self._item_text = {
            (task.info.key, task.label): task.item_text for task in evaluator.prepared.tasks if task.item_text
        }

        self._tree = self._store and TreeSink(self._store.folder, evaluator.prepared, evaluator.settings)
        writers: list[Sink] = []
        if self._store and self._tree:
            writers = [StoreSink(self._store, self._runs, self._item_text).receive, self._tree.receive]
        has_users_code = any(
            task.runs_users_code or task.grading == "on a main thread" for task in evaluator.prepared.tasks
        ) or any(transform.code.modules for transform in evaluator.workload.transforms.values())
        self._writing = InBackground(writers, has_users_code=has_users_code)
        self._warnings = WarningSink(has_store=bool(self._store))
        self._sinks: list[Sink] = [log_result, self._warnings.receive, *sinks]

    def __enter__(self) -> Self:
        weights.clear_dead_leases()
        self._resources.enter_context(sigterm_as_ctrl_c())
        self._resources.enter_context(closing(self._writing))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._resources.close()
        if isinstance(error, KeyboardInterrupt):
            error.add_note(_how_to_resume(self._store))
        if error is None and self._store and self._has_recorded_call:
            self._store.tidy(self._runs)
        if error is None and self._ends_sweep:
            raise StorageError(f"{self._ends_sweep} {_how_to_resume(self._store)}")

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not self._under_way

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can be done, as when the hub's allowance is used up."""
        return bool(self._ends_sweep) and self.is_idle

    def add(self, plan: Plan, *, in_order: bool = False) -> None:
        """With `in_order`, checkpoints are taken as they were given, and not from coarse to fine."""
        if self._ends_sweep:
            return
        runs = {spec.run for spec in plan.specs}
        self._runs |= runs
        if self._store and self._tree:
            self.wait_for_writes()
            abandon(self._store, plan.abandoned)
            self._announce(self._store, plan)
            self._store_item_text(self._store)
            self._store.tidy(runs)
            self._tree.add(plan, partial(self._load_finished, plan))
        left = [spec for spec in plan.specs if plan.labels_left(spec)] if in_order else plan.left
        downloads_parents = any(isinstance(parent.source, weights.Branch) for parent in parents_of(left))
        n_lanes = self._executor.n_lanes if downloads_parents else 1
        self._waiting.extend((plan, bundle) for bundle in bundles_of(left, n_lanes))

    def next_result(self) -> JobResult | None:
        """None if a cluster has finished nothing within about a second. The session must not be idle."""
        if not self._arrived:
            self._submit_what_fits()
            if (together := self._executor.next_result()) is None:
                return None
            self._keep(together)
        self._under_way -= 1
        result = self._arrived.popleft()
        for sink in self._sinks:
            sink(result)
        return result

    def _submit_what_fits(self) -> None:
        while self._waiting and self._executor.has_room():
            plan, bundle = self._waiting.popleft()
            self._executor.submit(job_for(bundle, partial(self._job, plan)))
            self._under_way += len(bundle.specs)

    def _keep(self, together: JobResult) -> None:
        # A warning may be raised as an error, so results are kept before any is reported.
        for result in together, *together.companions:
            self._writing.receive(result)
            self._arrived.append(result)
        if together.ends_sweep:  # Only the jobs that are under way are still waited for.
            self._ends_sweep = self._ends_sweep or together.ends_sweep
            self._waiting.clear()

    def wait_for_writes(self) -> None:
        self._writing.wait()

    @cached_property
    def _executor(self) -> Executor:
        """It is not started until there is work."""
        executor = _executor_for(self._evaluator.workload, self._client, self._warnings.give)
        return self._resources.enter_context(closing(executor))

    def _announce(self, store: Store, plan: Plan) -> None:
        if not (plan.left or len(plan.restated)):
            if not (self._has_recorded_call or Changes(store).knows(self._call["made_from"])):
                with suppress(StorageError):  # Finished results can be read from a store that is read-only.
                    store.record_call(self._call)  # Its files have changed, and its results still hold.
                    self._has_recorded_call = True
            return
        if not self._has_recorded_call:
            store.record_call(self._call)
            self._has_recorded_call = True
        store.announce(plan.pending, plan.restated)

    def _store_item_text(self, store: Store) -> None:
        """Also when nothing is left to compute, since earlier releases stored none."""
        if self._item_text and not self._has_stored_text:
            store.add_item_text(self._item_text)
        self._has_stored_text = True

    def _job(self, plan: Plan, spec: CheckpointSpec) -> Job:
        labels = plan.labels_left(spec)
        references = plan.references.of(spec)
        version = plan.versions.get(spec)
        if len(labels) == len(plan.labels):
            return Job(spec, references, version=version)
        has_group = any(self._evaluator.workload.tasks[label].is_group for label in labels)
        finished = self._load_finished(plan, spec, samples=False) if has_group else []
        return Job(spec, references, labels, version, finished)

    def _load_finished(self, plan: Plan, spec: CheckpointSpec, *, samples: bool = True) -> list[CellResult]:
        rows = plan.finished_cells(spec)
        if self._store is None or rows.empty:
            return []
        return self._store.load(rows, samples=samples and self._evaluator.settings.options.log_samples)


def _executor_for(workload: Workload, client: Any, announce: Callable[[str], None]) -> Executor:
    if client := client or _active_client():
        from stepgrid.sweep.cluster import ClusterExecutor

        return ClusterExecutor(workload, client, announce)
    return InProcessExecutor(workload, announce)


def _active_client() -> Any:
    """Inside a task there is none, since its workers may all be waiting for that task."""
    try:
        return None if is_inside_task() else sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _how_to_resume(store: Store | None) -> str:
    if store is None:
        return "Stopped. Give an output_dir to keep what has finished, and to resume."
    return (
        f"Stopped. What had finished is kept in {store.folder.name}: run the same again, without overwrite, "
        "to resume."
    )
