"""A sweep from start to finish: plan what is left, carry it out, and gather the Dataset."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import counted, logger, warn
from stepgrid.checkpoints import Checkpoint, Spec, specs_of
from stepgrid.errors import InputError, RunError
from stepgrid.results import (
    DIMENSIONS,
    NO_REFERENCE,
    RUN,
    Store,
    build_dataset,
    checkpoint_name,
    from_frame,
    standing,
    to_frame,
    warn_about_suspect_cells,
)
from stepgrid.sweep._evaluator import Evaluator
from stepgrid.sweep._session import Session
from stepgrid.sweep._sinks import Collector, ProgressBar


class Sweep:
    """Building one checks every argument and makes the plan, but fetches and writes nothing."""

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint],
        tasks: Any,
        output_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        specs = specs_of(checkpoints)
        self._evaluator = Evaluator(tasks, output_dir, **options)
        self.plan = self._evaluator.plan(specs)
        self.has_failures = False
        self._call = self._evaluator.describe_call("evaluate", describe_grid(specs))

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        plan, collector = self.plan, Collector()
        logger.info(
            "%s to compute, and %s finished.", counted(plan.n_left, "cell"), f"{len(plan.finished):,}"
        )
        with Session(self._evaluator, client, self._call, [collector]) as session:
            session.add(plan)
            with closing(ProgressBar(plan.n_left, len(plan.finished), shown=progress)) as bar:
                for result in session.results():
                    bar.receive(result)
        return self._dataset(collector)

    def _dataset(self, collector: Collector) -> xr.Dataset:
        cells = collector.cells_after(self.plan.finished)
        self.has_failures = bool((cells["status"] == "failed").any())
        report_failures(cells, collector.has_bad_input)
        if store := self._evaluator.store:
            cells = _with_better_stored_results(cells, store)
        warn_about_suspect_cells(cells)
        families = list(dict.fromkeys(spec.family for spec in self.plan.specs))
        return build_dataset(cells, order={"family": families, "task": list(self.plan.labels)}, store=store)


def describe_grid(specs: Sequence[Spec]) -> str:
    ends = dict.fromkeys(str(spec.source) for spec in (specs[0], specs[-1]))
    return f"{counted(len(specs), 'checkpoint')}: {' to '.join(ends)}"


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


def report_failures(cells: pd.DataFrame, has_bad_input: bool) -> None:
    failures = cells[cells["status"] == "failed"]
    if failures.empty:
        return
    first = next(failures.itertuples())
    example = f"{first.task} at {checkpoint_name(first)}: {first.error}"
    if len(failures) == len(cells):
        raise (InputError if has_bad_input else RunError)(f"Every cell failed. The first was {example}")
    warn(
        f"{len(failures):,} of {counted(len(cells), 'cell')} failed, and will be tried again in the "
        f"next sweep; ds['error'] has the reasons. The first was {example}"
    )
