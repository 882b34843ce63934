"""Finding when something happened, with as few downloads as it takes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing, named_steps, real, warn
from stepgrid.analysis import Level, emergence, errors_against_chance, share
from stepgrid.checkpoints import Checkpoint, CheckpointSpec, specs_of
from stepgrid.errors import InputError
from stepgrid.labels import run_name
from stepgrid.results import RUN, build_dataset, from_frame, from_table, to_frame, warn_about_suspect_cells
from stepgrid.suites import Run
from stepgrid.sweep._bisection import Bisection
from stepgrid.sweep._evaluate import describe_grid, report_failures
from stepgrid.sweep._session import Session
from stepgrid.sweep._sinks import Collector, Sink, print_lines
from stepgrid.sweep._workload import JobResult
from stepgrid.sweep.planning import Evaluator, Plan

if TYPE_CHECKING:
    from distributed import Client


def locate(
    checkpoints: Iterable[Checkpoint],
    task: Any,
    metric: str,
    *,
    threshold: float | None = None,
    fraction: float = 0.5,
    output_dir: str | os.PathLike[str] | None = None,
    chance: float | None = None,
    higher_is_better: bool | None = None,
    client: "Client | None" = None,
    progress: bool = True,
    **options: Any,
) -> xr.Dataset:
    """Bracket the step at which each run crosses a level, by bisection: at most 14 checkpoints of 154.

    It assumes that a curve crosses the level once. It checks a few further checkpoints, and warns if they
    disagree, but a dip that it does not look at goes unnoticed. A checkpoint that fails is stepped around.

    Returns `step`, `before` and `level`, as `emergence` gives them for the checkpoints that have a result,
    and `n_scored`, the number that this call had to score.

    Args:
        checkpoints: A grid. Its runs are searched side by side.
        task: One task or group, as in `evaluate`.
        metric: Such as "acc".
        threshold: The level. By default it is `fraction` of the way from chance to the best value seen,
            and a run that ends within three standard errors of chance never reaches it.
        output_dir: A results folder. What it has is reused, and what is scored is added to it.
        chance, higher_is_better: As in `emergence`.
        progress: Print a line for each result.
        **options: Those of `evaluate`.
    """
    rule: dict[str, Any] = {"threshold": threshold, "fraction": fraction, "chance": chance}
    search = Search(
        checkpoints, task, metric, output_dir, **rule, higher_is_better=higher_is_better, **options
    )
    return search.run(client, progress=progress)


class Search:
    """Building one checks every argument and reads the store, but fetches no weights and stores nothing."""

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint],
        task: Any,
        metric: str,
        output_dir: str | os.PathLike[str] | None = None,
        *,
        threshold: float | None = None,
        fraction: float = 0.5,
        chance: float | None = None,
        higher_is_better: bool | None = None,
        **options: Any,
    ) -> None:
        grid, self._metric, self._higher_is_better = specs_of(checkpoints), metric, higher_is_better
        self._threshold = None if threshold is None else real(-math.inf)("threshold", threshold)
        self._chance = None if chance is None else real(-math.inf)("chance", chance)
        self._fraction = 1 if fraction == 1 else share("fraction", fraction)
        self._evaluator = Evaluator(task, output_dir, **options)
        self._specs, self._label = self._evaluator.keyed(grid), _only_task(self._evaluator)
        self._runs: dict[Run, list[CheckpointSpec]] = defaultdict(list)
        for spec in sorted(self._specs, key=lambda spec: spec.step):
            self._runs[spec.run].append(spec)
        self._places = {spec.labels: place for run in self._runs.values() for place, spec in enumerate(run)}
        self._searches = {run: Bisection(len(specs)) for run, specs in self._runs.items()}
        self._under_way = dict.fromkeys(self._runs, 0)
        self._collector = Collector()
        self._metrics: dict[tuple[Run, int], Mapping[str, float]] = {}  # By run and place.
        self._stored = to_frame([])
        self._reuse(self._evaluator.plan(self._specs))

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        call = self._evaluator.describe_call("locate", describe_grid(self._specs), self._specs)
        sinks: list[Sink] = [self._collector.receive]
        if progress:
            sinks.append(partial(print_lines, metric=self._metric))
        with Session(self._evaluator, client, call, sinks) as session:
            self._go_on(session, list(self._runs))
            while not session.is_idle:
                if result := session.next_result():
                    self._record(result)
                    self._go_on(session, [result.spec.run])
        return self._brackets()

    def _record(self, result: JobResult) -> None:
        [cell] = [cell for cell in result.cells if cell.task.label == self._label]
        if cell.is_done and cell.metrics:
            _ = self._level  # A misspelt metric should cost only one checkpoint.
        self._note(result.spec, cell.metrics, is_new=True)
        self._under_way[result.spec.run] -= 1

    def _note(self, spec: CheckpointSpec, metrics: Mapping[str, float], *, is_new: bool) -> None:
        place = self._places[spec.labels]
        self._metrics[spec.run, place] = metrics
        self._searches[spec.run].record(place, metrics.get(self._metric, math.nan), is_new=is_new)

    @property
    def has_failures(self) -> bool:
        return any(search.failed for search in self._searches.values())

    def _reuse(self, plan: Plan) -> None:
        cells = plan.finished[plan.finished["task"] == self._label]
        self._stored = to_frame([from_frame(self._stored), from_frame(cells)])
        for number, cell in zip(cells["number"], from_table(from_frame(cells)), strict=True):
            self._note(plan.specs[number], cell.metrics, is_new=False)

    def _go_on(self, session: Session, runs: Sequence[Run]) -> None:
        """Start on the next checkpoints of those runs that are not waiting for any."""
        specs = [
            self._runs[run][place] for run in runs if not self._under_way[run] for place in self._next(run)
        ]
        if not specs:
            return
        session.wait_for_writes()
        plan = self._evaluator.plan(specs, among=self._specs)
        session.add(plan)
        for spec in plan.left:
            self._under_way[spec.run] += 1
        if len(plan.left) < len(specs) and not session.has_ended:
            # Another process has just scored some of them.
            self._reuse(plan)
            self._go_on(session, runs)

    def _next(self, run: Run) -> list[int]:
        search = self._searches[run]
        if ends := search.ends():
            return ends
        place = search.next_place(partial(self._is_past, run))
        return [] if place is None else [place]

    def _is_past(self, run: Run, values: np.ndarray) -> np.ndarray:
        """`values` are all that are known of the run, in order."""
        known = pd.DataFrame([self._metrics[run, place] for place in sorted(self._searches[run].values)])
        errors = errors_against_chance(known.to_xarray(), self._metric, xr.DataArray(self._level.chance))
        return self._level.against(values, np.broadcast_to(errors, len(values)))[1]

    @cached_property
    def _level(self) -> Level:
        """Which way the metric improves, and whether it exists, are known only once there is a result."""
        cells = self._collector.cells_after(self._stored)
        dataset = build_dataset(cells[cells["task"] == self._label]).isel(task=0)
        return Level.of(
            dataset, self._metric, self._threshold, self._fraction, self._chance, self._higher_is_better
        )

    def _brackets(self) -> xr.Dataset:
        cells = self._collector.cells_after(self._stored)
        cells = cells[cells["task"] == self._label]
        report_failures(cells, self._collector.has_bad_input)
        warn_about_suspect_cells(cells)
        dataset = build_dataset(cells, order={"family": list(dict.fromkeys(s.family for s in self._specs))})
        level = self._level
        found = emergence(
            dataset.isel(task=0),
            self._metric,
            threshold=level.threshold,
            fraction=level.fraction,
            chance=level.chance,
            higher_is_better=level.up > 0,
        )
        found["n_scored"] = xr.zeros_like(found["level"], dtype=int)
        for run, search in self._searches.items():
            found["n_scored"].loc[dict(zip(RUN, run, strict=True))] = search.n_scored
            if search.values:
                self._warn_about_doubts(run, search)
        return found

    def _warn_about_doubts(self, run: Run, search: Bisection) -> None:
        steps, name = [spec.step for spec in self._runs[run]], run_name(*run)
        if dissenting := search.dissenting(partial(self._is_past, run)):
            warn(
                f"{name} does not cross the level just once: it was past it at "
                f"{named_steps((steps[place] for place in dissenting), 3)}, and then fell back. Bisection "
                "assumes one crossing, so evaluate the whole run before relying on this."
            )
        before, first = search.bracket(partial(self._is_past, run))
        if before is not None and first is not None and first - before > 1:
            warn(
                f"The bracket of {name} is not tight: it holds {named_steps(steps[before + 1 : first], 3)}, "
                "which failed, or came after the search had scored as many as it may."
            )


def _only_task(evaluator: Evaluator) -> str:
    tasks = evaluator.prepared.tasks
    members = {member for task in tasks for member in task.info.members}
    labels = [task.label for task in tasks if task.label not in members]
    if len(labels) > 1:
        raise InputError(f"locate follows one task or group, but this gives {listing(labels, 3)}. Name one.")
    return labels[0]
