"""A sweep from start to finish: drop the finished cells, run the rest, store what arrives."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import pandas as pd
import pyarrow as pa
import xarray as xr

from stepgrid._support import counted, digest, quiet, warn
from stepgrid.checkpoints import Checkpoint, Spec, specs_of
from stepgrid.errors import ExistsError, InputError, RunError
from stepgrid.measures._options import Options
from stepgrid.results._dataset import build, checkpoint_name, warn_of_doubts
from stepgrid.results._records import DIMENSIONS, Record, join, to_frame, to_table
from stepgrid.results._store import Store
from stepgrid.results._tree import Tree
from stepgrid.sweep._bag import disk_budget_in_bytes, refuse_misfits
from stepgrid.sweep._order import coarse_to_fine
from stepgrid.sweep._progress import Progress
from stepgrid.sweep._resume import Resumption
from stepgrid.sweep._tasks import Prepared, prepare
from stepgrid.sweep._workload import Workload
from stepgrid.weights import Branch


class Sweep:
    """Building one checks every argument and reads the store, but fetches and writes nothing."""

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint],
        tasks: Any,
        output_dir: str | os.PathLike[str] | None = None,
        *,
        skip_if_exists: bool = True,
        overwrite: bool = False,
        disk_budget: str | float | None = None,
        **scoring_options: Any,
    ) -> None:
        self.specs = specs_of(checkpoints)
        budget = disk_budget_in_bytes(disk_budget)
        if output_dir is None:
            scoring_options["items"] = False
        options = Options.checked(**scoring_options)
        if output_dir is None and options.log_samples:
            raise InputError("log_samples=True needs an output_dir to write the samples to.")
        self._store = None if output_dir is None else Store(output_dir)
        prepared = prepare(tasks, options)
        self.workload = Workload(prepared.tasks, options, budget)
        with quiet():
            self.resumption = Resumption(
                self._store, self.specs, self.workload.infos, options, overwrite=overwrite
            )
        if len(finished := self.resumption.finished) and not skip_if_exists:
            first = next(finished.itertuples())
            raise ExistsError(
                f"{output_dir} already has {first.task} for {checkpoint_name(first)}. Pass "
                "skip_if_exists=True to keep such results, or overwrite=True to compute them again."
            )
        self.left = [spec for spec in coarse_to_fine(self.specs) if self.resumption.labels_left(spec)]
        refuse_misfits(self.left, prepared.tasks)
        self._tree = self._store and _tree(self._store, prepared, options)
        self._tables: list[pa.Table] = []
        self._notices: set[str] = set()
        self._bad_input = False

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        from stepgrid.weights import clear_dead_leases

        clear_dead_leases()
        todo = self.resumption.todo
        if self._store and self.left:
            grid = [(*spec.labels, spec.params, spec.tokens) for spec in self.specs]
            self._store.announce(grid, list(self.workload.infos.values()))
        try:
            with closing(Progress(int(todo.sum()), int((~todo).sum()), shown=progress)) as bar:
                self._compute(client, bar)
            self._export_skipped()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"Stopped. What had finished is kept in {self._store.folder.name}: run the same "
                "again, without overwrite, to resume."
                if self._store
                else "Stopped. Give an output_dir to keep what has finished, and to resume."
            )
            raise
        return self._dataset()

    def _compute(self, client: Any, bar: Progress) -> None:
        if not self.left:
            return
        jobs = self.resumption.jobs(self.left)
        if client := client or active_client():
            from stepgrid.sweep._on_cluster import run_on_cluster

            results = run_on_cluster(jobs, self.workload, client)
        else:
            from stepgrid.sweep._in_process import run_in_process

            results = run_in_process(jobs, self.workload)
        with closing(results):
            for job, records in results:
                self._keep(job.spec, records)
                bar.add(records)

    def _keep(self, spec: Spec, records: list[Record]) -> None:
        table = self._store.add(records) if self._store else to_table(records)
        self._tables.append(table.drop_columns("harness"))
        if all(record["status"] == "done" for record in records):
            self._export(spec, records)
        self._bad_input |= any(record.get("_bad_input") for record in records)
        for notice in set(records[0].get("_notices") or ()) - self._notices:
            self._notices.add(notice)
            warn(notice)

    def _export(self, spec: Spec, new: Sequence[Record] = ()) -> None:
        if self._tree:
            stored = self.resumption.records(spec, samples=self.workload.options.log_samples)
            records = {record["task"]: record for record in [*stored, *new]}
            revision = spec.source.revision if isinstance(spec.source, Branch) else "main"
            ordered = [records[label] for label in self.workload.infos]
            self._tree.write(spec.model_name, spec.short_step, revision, ordered)

    def _export_skipped(self) -> None:
        """The tree may lack these very tasks together, or show them under other settings."""
        for spec in set(self.specs) - set(self.left) if self._tree else ():
            sampled = []
            if self.workload.options.log_samples:
                cells = self.resumption.cells(spec)
                sampled = cells["task"][cells["n_samples"] > 0].tolist()
            version = self.resumption.versions[spec]
            if self._tree and not self._tree.has(spec.model_name, spec.short_step, version, sampled):
                self._export(spec)

    def _dataset(self) -> xr.Dataset:
        cells = join([self.resumption.finished.drop(columns="number"), to_frame(self._tables)])
        cells = cells.drop_duplicates(DIMENSIONS, keep="last")
        _report_failures(cells, self._bad_input)
        warn_of_doubts(cells)
        families = list(dict.fromkeys(spec.family for spec in self.specs))
        return build(cells, order={"family": families, "task": list(self.workload.infos)})


def active_client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _report_failures(cells: pd.DataFrame, bad_input: bool) -> None:
    failures = cells[cells["status"] == "failed"]
    if failures.empty:
        return
    first = next(failures.itertuples())
    example = f"{first.task} at {checkpoint_name(first)}: {first.error}"
    if len(failures) == len(cells):
        raise (InputError if bad_input else RunError)(f"Every cell failed. The first was {example}")
    warn(
        f"{len(failures):,} of {counted(len(cells), 'cell')} failed, and will be tried again on the "
        f"next run; ds['error'] has the reasons. The first was {example}"
    )


def _tree(store: Store, prepared: Prepared, options: Options) -> Tree:
    always = ("group_subtasks", "configs", "versions", "n-shot", "higher_is_better", "n-samples")
    sections: dict[str, dict[str, Any]] = defaultdict(dict, {name: {} for name in always})
    for task in prepared.tasks:
        for name, entry in task.sections.items():
            sections[name][task.info.label] = entry
    harness = options.harness
    config = {
        "model_dtype": f"torch.{options.dtype}",
        "batch_size": options.batch_size,
        "limit": options.limit,
        "samples": harness.samples,
        "bootstrap_iters": harness.bootstrap_iters,
        "gen_kwargs": harness.gen_kwargs,
        "random_seed": harness.random_seed,
        "numpy_seed": harness.numpy_random_seed,
        "torch_seed": harness.torch_random_seed,
        "fewshot_seed": harness.fewshot_random_seed,
    }
    key = digest(sorted((task.info.label, task.info.key) for task in prepared.tasks), options.log_samples)
    return Tree(store.folder, prepared.names, sections, config, key)
