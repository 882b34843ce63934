"""Which cells are left to compute, and in which order. It is worked out from tables, and reads nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from stepgrid._support import listing
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.results import CHECKPOINT, NO_REFERENCE, TaskInfo, replaced, to_frame
from stepgrid.store import AnnouncedCheckpoint, pending_records
from stepgrid.suites import Labels
from stepgrid.sweep._workload import References, identify_reference
from stepgrid.sweep.planning._order import in_order_of_work
from stepgrid.sweep.planning._stored import Stored


@dataclass(frozen=True)
class Plan:
    specs: Sequence[CheckpointSpec]
    labels: Sequence[str]
    references: References
    is_left: np.ndarray  # [checkpoint, task]
    finished: pd.DataFrame  # The stored cells that stand, with the grid's counts of parameters and tokens.
    restated: pd.DataFrame  # Stored results that are to be written again, so that readers are shown them.
    pending: pd.DataFrame  # A record for each cell that is left.
    versions: Mapping[CheckpointSpec, str]  # Of the weights that the finished cells belong to.
    notices: Sequence[str]
    abandoned: Collection[Labels]  # Stored steps that their runs turn out to have left behind.

    @cached_property
    def left(self) -> list[CheckpointSpec]:
        """The checkpoints that have work left, in the order in which to do it."""
        has_work = set(np.flatnonzero(self.is_left.any(axis=1)).tolist())
        ordered = in_order_of_work(self.specs, has_references=bool(self.references.by_label))
        return [spec for spec in ordered if self._numbers[spec] in has_work]

    @property
    def n_left(self) -> int:
        return int(self.is_left.sum())

    def labels_left(self, spec: CheckpointSpec) -> list[str]:
        flags = self.is_left[self._numbers[spec]].tolist()
        return [label for label, is_left in zip(self.labels, flags, strict=True) if is_left]

    def added_to(self, records: pd.DataFrame) -> pd.DataFrame:
        """Where the weights of these records come from, and those of the records that the plan adds."""
        columns = [*CHECKPOINT, "key", "source", "version"]
        return pd.concat([records[columns], self.pending[columns], self.restated[columns]])

    def finished_cells(self, spec: CheckpointSpec) -> pd.DataFrame:
        return self.finished.iloc[self._finished_rows.get(self._numbers[spec], [])]

    @cached_property
    def _numbers(self) -> dict[CheckpointSpec, int]:
        return {spec: number for number, spec in enumerate(self.specs)}

    @cached_property
    def _finished_rows(self) -> dict[int, np.ndarray]:
        return self.finished.groupby("number").indices


def make_plan(
    specs: Sequence[CheckpointSpec], tasks: Sequence[TaskInfo], references: References, stored: Stored
) -> Plan:
    candidates, versions = stored.candidates, stored.versions
    valid = _of_current_references(candidates[candidates["is_right"]], specs, references, versions)
    valid, is_recounted = _with_counts_of_grid(valid, specs)
    columns = {task.label: column for column, task in enumerate(tasks)}

    def marked(cells: pd.DataFrame) -> np.ndarray:
        """[checkpoint, task]."""
        flags = np.zeros((len(specs), len(tasks)), dtype=bool)
        flags[_places(cells, columns)] = True
        return flags

    is_left = ~marked(valid[valid["is_reusable"]])
    is_void = marked(candidates) & ~marked(valid)  # It has a result for these weights that no longer holds.
    for task in tasks:  # A group is combined again whenever one of its members is computed.
        members = [columns[member] for member in task.members]
        for flags in is_left, is_void:
            flags[:, columns[task.label]] |= flags[:, members].any(axis=1)
    for row, column in np.argwhere(is_void) if references.by_label else ():
        wanted, label = references.of(specs[row]), tasks[column].label
        if label in wanted and wanted[label] is None:  # A grid that starts later voids no comparison.
            is_void[row, column] = False

    in_changed_run = _in_changed_runs(stored.newest, specs, versions, is_left)
    restated = valid[is_recounted | ~valid["is_standing"] | in_changed_run[valid["number"]]]
    sources = pd.Categorical([specs[number].origin for number in restated["number"]])
    return Plan(
        specs,
        list(columns),
        references,
        is_left,
        finished=valid[~is_left[_places(valid, columns)]],
        restated=restated.assign(source=sources),
        pending=_pending(specs, tasks, is_left, is_void, versions),
        versions=versions,
        notices=_notices_of_other_sources(stored.newest, specs, versions),
        abandoned=stored.abandoned,
    )


def _places(cells: pd.DataFrame, columns: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    return cells["number"].to_numpy(), cells["task"].map(columns).to_numpy(dtype=int)


def _in_changed_runs(
    newest: pd.DataFrame,
    specs: Sequence[CheckpointSpec],
    versions: Mapping[CheckpointSpec, str],
    is_left: np.ndarray,
) -> np.ndarray:
    """For each checkpoint, whether its run has work left, and has moved or been trained again.

    Its results are then restated, which tells readers that they belong with the new ones.
    """
    changed = {
        specs[number].run
        for number, source, version in newest[["number", "source", "version"]].itertuples(index=False)
        if source != specs[number].origin
        or (isinstance(specs[number].source, Path) and version != versions.get(specs[number]))
    }
    changed &= {spec.run for spec, row in zip(specs, is_left, strict=True) if row.any()}
    return np.array([spec.run in changed for spec in specs])


def _pending(
    specs: Sequence[CheckpointSpec],
    tasks: Sequence[TaskInfo],
    is_left: np.ndarray,
    is_void: np.ndarray,
    versions: Mapping[CheckpointSpec, str],
) -> pd.DataFrame:
    busy = np.flatnonzero(is_left.any(axis=1))
    grid = [
        AnnouncedCheckpoint(*spec.labels, spec.params, spec.tokens, spec.origin, versions.get(spec, ""))
        for spec in (specs[number] for number in busy.tolist())
    ]
    pending = to_frame([pending_records(grid, tasks, is_left[busy])])
    # No stored result has these rules, so none is taken for the one that is awaited.
    return pending.assign(rules=replaced(pending["rules"], is_void[is_left], "to be computed again"))


def _of_current_references(
    cells: pd.DataFrame,
    specs: Sequence[CheckpointSpec],
    references: References,
    versions: Mapping[CheckpointSpec, str],
) -> pd.DataFrame:
    outdated = []
    for row, reference in references.of_cells(cells, specs):
        if isinstance(reference, CheckpointSpec):
            is_current = row.reference == identify_reference(reference, versions.get(reference, ""))
        else:
            is_current = reference is None and row.reference == NO_REFERENCE
        if not is_current:
            outdated.append(row.Index)
    return cells.drop(outdated) if outdated else cells


def _with_counts_of_grid(
    cells: pd.DataFrame, specs: Sequence[CheckpointSpec]
) -> tuple[pd.DataFrame, np.ndarray]:
    """`params` and `tokens` decide no number, so a grid that states new ones needs nothing computed."""
    counts, has_changed = {}, np.zeros(len(cells), dtype=bool)
    for name in "params", "tokens":
        stated = np.array([getattr(spec, name) for spec in specs], dtype=float)[cells["number"]]
        counts[name] = np.where(np.isnan(stated), cells[name], stated)
        has_changed |= ~np.isnan(stated) & (stated != cells[name].to_numpy())
    return cells.assign(**counts), has_changed


def _notices_of_other_sources(
    newest: pd.DataFrame, specs: Sequence[CheckpointSpec], versions: Mapping[CheckpointSpec, str]
) -> list[str]:
    """Two runs can easily get one default label, such as 'checkpoints'."""
    clashes = [
        f"{specs[number].origin} follows {source}"
        for number, source, version in newest[["number", "source", "version"]].itertuples(index=False)
        if source != specs[number].origin and version != versions.get(specs[number])
    ]
    if not clashes:
        return []
    return [
        f"Under the same labels as stored results from elsewhere, {listing(clashes, 2)}. "
        "open_results shows only the newest: if these are different runs, give each a family."
    ]
