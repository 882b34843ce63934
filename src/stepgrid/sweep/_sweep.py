"""A sweep from start to finish: plan what is left, execute it, and pass each result to the sinks."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid import weights
from stepgrid._support import counted, logger, sigterm_as_ctrl_c, warn
from stepgrid.checkpoints import Checkpoint, Spec, specs_of
from stepgrid.errors import ExistsError, InputError, RunError, StorageError
from stepgrid.results import (
    CHECKPOINT,
    DIMENSIONS,
    NO_REFERENCE,
    RUN,
    CellResult,
    Store,
    build_dataset,
    checkpoint_name,
    describe_call,
    from_frame,
    standing,
    to_frame,
    warn_about_mixed_folders,
    warn_about_suspect_cells,
)
from stepgrid.sweep._compatibility import check_compatibility, check_nesting
from stepgrid.sweep._executor import Executor, run_all
from stepgrid.sweep._in_process import InProcessExecutor
from stepgrid.sweep._plan import Plan, make_plan
from stepgrid.sweep._references import References
from stepgrid.sweep._runtime import is_inside_task
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._sinks import Collector, InBackground, LogSink, ProgressBar, Sink, StoreSink, WarningSink
from stepgrid.sweep._stored import Stored, read_stored
from stepgrid.sweep._tasks import prepare
from stepgrid.sweep._tree_sink import TreeSink
from stepgrid.sweep._workload import Job, Workload


class Sweep:
    """Building one checks every argument and makes the plan, but fetches and writes nothing."""

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint],
        tasks: Any,
        output_dir: str | os.PathLike[str] | None = None,
        *,
        skip_if_exists: bool = True,
        overwrite: bool = False,
        command: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        """`command` is what the store is to record as the command line, in place of this process's."""
        specs = specs_of(checkpoints)
        self._settings = settings = Settings.checked(
            **(options if output_dir is not None else options | {"items": False})
        )
        if output_dir is None and settings.options.log_samples:
            raise InputError("log_samples=True needs an output_dir to write the samples to.")
        self._runs = {spec.run for spec in specs}
        self._store = None if output_dir is None else Store(output_dir)
        self._prepared = prepare(tasks, settings)
        self._workload = Workload(self._prepared.tasks, settings)

        references = References(specs, self._prepared.tasks)
        stored = read_stored(self._store, specs, self._workload, references, overwrite=overwrite)
        self.plan = make_plan(specs, [task.info for task in self._prepared.tasks], references, stored)
        for notice in self.plan.notices:
            warn(notice)
        if self.plan.left and not self.plan.notices:
            _warn_about_joining_another_run(self.plan, stored)
        if len(self.plan.finished) and not skip_if_exists:
            raise _already_exists(output_dir, self.plan.finished)
        check_compatibility(self.plan.left, self._prepared.tasks)
        self.has_failures = False
        self._call = describe_call(
            f"evaluate(<{_describe_grid(specs)}>, {self._prepared.names})",
            {"skip_if_exists": skip_if_exists, "overwrite": overwrite, **options},
            {task.label: task.source for task in self._prepared.tasks if task.source},
            command,
        )

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        plan, collector, warnings = self.plan, Collector(), WarningSink(has_store=bool(self._store))
        check_nesting(self._settings.disk_budget, client)
        logger.info(
            "%s to compute, and %s finished.", counted(plan.n_left, "cell"), f"{len(plan.finished):,}"
        )
        weights.clear_dead_leases()
        writers: list[Sink] = []
        tree = None
        if self._store:
            self._announce(self._store)
            tree = TreeSink(
                self._store.folder, plan.specs, self._prepared, self._settings, self._load_finished
            )
            writers = [StoreSink(self._store, self._runs), tree]
        has_users_code = any(task.runs_users_code for task in self._prepared.tasks)
        try:
            with (
                sigterm_as_ctrl_c(),
                closing(InBackground(writers, has_users_code=has_users_code)) as writing,
                closing(ProgressBar(plan.n_left, len(plan.finished), shown=progress)) as bar,
            ):
                # A warning may be raised as an error, so results are kept before they are reported.
                self._compute(client, [writing, collector, LogSink(), warnings, bar], warnings.give)
            if tree:
                tree.add_skipped(plan)
            if self._store and plan.left:
                self._store.tidy(self._runs)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(_how_to_resume(self._store))
            raise
        if collector.ends_sweep:
            raise StorageError(f"{collector.ends_sweep} {_how_to_resume(self._store)}")
        return self._dataset(collector)

    def _announce(self, store: Store) -> None:
        if self.plan.left or len(self.plan.restated):
            store.record_call(self._call)
            store.announce(self.plan.pending, self.plan.restated)
        store.tidy(self._runs)

    def _compute(self, client: Any, sinks: Sequence[Sink], announce: Callable[[str], None]) -> None:
        if not self.plan.left:
            return
        with closing(_executor_for(self._workload, client, announce)) as executor:
            for result in run_all(executor, self._jobs()):
                for sink in sinks:
                    sink.receive(result)

    def _jobs(self) -> Iterator[Job]:
        for spec in self.plan.left:
            labels, references = self.plan.labels_left(spec), self.plan.references.of(spec)
            version = self.plan.versions.get(spec)
            if len(labels) == len(self.plan.labels):
                yield Job(spec, references, version=version)
            else:
                has_group = any(self._workload.tasks[label].is_group for label in labels)
                finished = self._load_finished(spec, samples=False) if has_group else []
                yield Job(spec, references, labels, version, finished)

    def _load_finished(self, spec: Spec, *, samples: bool = True) -> list[CellResult]:
        rows = self.plan.finished_cells(spec)
        if self._store is None or rows.empty:
            return []
        return self._store.load(rows, samples=samples and self._settings.options.log_samples)

    def _dataset(self, collector: Collector) -> xr.Dataset:
        cells = to_frame([from_frame(self.plan.finished, collector.columns), *collector.tables])
        cells = cells.drop_duplicates(DIMENSIONS, keep="last")
        cells["order"] = np.arange(len(cells))
        self.has_failures = bool((cells["status"] == "failed").any())
        _report_failures(cells, collector.has_bad_input)
        if self._store:
            cells = _with_better_stored_results(cells, self._store)
        warn_about_suspect_cells(cells)
        families = list(dict.fromkeys(spec.family for spec in self.plan.specs))
        return build_dataset(cells, order={"family": families, "task": list(self.plan.labels)})


def _describe_grid(specs: Sequence[Spec]) -> str:
    ends = dict.fromkeys(str(spec.source) for spec in (specs[0], specs[-1]))
    return f"{counted(len(specs), 'checkpoint')}: {' to '.join(ends)}"


def _warn_about_joining_another_run(plan: Plan, stored: Stored) -> None:
    columns = [*CHECKPOINT, "key", "source", "version"]
    own = [plan.pending[columns], plan.restated[columns]]
    warn_about_mixed_folders(
        pd.concat([stored.shown.loc[stored.shown["number"] < 0, columns], *own]),
        pd.concat([stored.records[columns], *own]),
    )


def _with_better_stored_results(cells: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Where computing a result again failed or had nothing to compare with, readers get the earlier one."""
    wanting = cells[(cells["status"] == "failed") | (cells["reference"] == NO_REFERENCE)]
    if wanting.empty:
        return cells
    shown = standing(store.records(set(wanting[RUN].itertuples(index=False, name=None))))
    same = [*DIMENSIONS, "variant", "key"]
    is_wanted = pd.MultiIndex.from_frame(shown[same]).isin(pd.MultiIndex.from_frame(wanting[same]))
    better = shown[is_wanted & (shown["status"] == "done")].assign(order=-1)
    tables = [from_frame(rows, list(cells)) for rows in (cells, better)]
    return to_frame(tables).drop_duplicates(DIMENSIONS, keep="last")


def _executor_for(workload: Workload, client: Any, announce: Callable[[str], None]) -> Executor:
    if client := client or _active_client():
        from stepgrid.sweep._on_cluster import ClusterExecutor

        return ClusterExecutor(workload, client, announce)
    return InProcessExecutor(workload, announce)


def _active_client() -> Any:
    """Inside a task there is none, since its workers may all be waiting for that task."""
    try:
        return None if is_inside_task() else sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _already_exists(output_dir: object, finished: pd.DataFrame) -> ExistsError:
    first = next(finished.itertuples())
    return ExistsError(
        f"{output_dir} already has {first.task} for {checkpoint_name(first)}. Pass "
        "skip_if_exists=True to keep such results, or overwrite=True to compute them again."
    )


def _how_to_resume(store: Store | None) -> str:
    if store is None:
        return "Stopped. Give an output_dir to keep what has finished, and to resume."
    return (
        f"Stopped. What had finished is kept in {store.folder.name}: run the same again, without overwrite, "
        "to resume."
    )


def _report_failures(cells: pd.DataFrame, has_bad_input: bool) -> None:
    failures = cells[cells["status"] == "failed"]
    if failures.empty:
        return
    first = next(failures.itertuples())
    example = f"{first.task} at {checkpoint_name(first)}: {first.error}"
    if len(failures) == len(cells):
        raise (InputError if has_bad_input else RunError)(f"Every cell failed. The first was {example}")
    warn(
        f"{len(failures):,} of {counted(len(cells), 'cell')} failed, and will be tried again on the "
        f"next run; ds['error'] has the reasons. The first was {example}"
    )
