"""Which cells are left to compute. Planning reads no file and asks no hub, so it can be tested on tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stepgrid._support import listing
from stepgrid.checkpoints import Spec
from stepgrid.results import NO_REFERENCE, TaskInfo
from stepgrid.sweep._order import coarse_to_fine, run_by_run
from stepgrid.sweep._references import References, identify_reference
from stepgrid.sweep._stored import Stored


@dataclass(frozen=True)
class Plan:
    specs: Sequence[Spec]
    labels: Sequence[str]
    references: References
    is_left: np.ndarray  # [checkpoint, task]
    finished: pd.DataFrame  # The stored cells that stand, with the grid's counts of parameters and tokens.
    recounted: pd.DataFrame  # Those of them whose counts differ from the stored ones.
    versions: Mapping[Spec, str]  # Of the weights that the finished cells belong to.
    notices: Sequence[str]

    @cached_property
    def left(self) -> list[Spec]:
        """The checkpoints that have work left, in the order in which to do it."""
        has_work = set(np.flatnonzero(self.is_left.any(axis=1)).tolist())
        ordered = [spec for spec in coarse_to_fine(self.specs) if self._numbers[spec] in has_work]
        # A worker holds one run's reference at a time, so taking turns between runs would reload them all.
        return run_by_run(ordered) if self.references.by_label else ordered

    @property
    def n_left(self) -> int:
        return int(self.is_left.sum())

    def labels_left(self, spec: Spec) -> list[str]:
        flags = self.is_left[self._numbers[spec]].tolist()
        return [label for label, is_left in zip(self.labels, flags, strict=True) if is_left]

    def finished_cells(self, spec: Spec) -> pd.DataFrame:
        return self.finished.iloc[self._finished_rows.get(self._numbers[spec], [])]

    @cached_property
    def _numbers(self) -> dict[Spec, int]:
        return {spec: number for number, spec in enumerate(self.specs)}

    @cached_property
    def _finished_rows(self) -> dict[int, np.ndarray]:
        return self.finished.groupby("number").indices


def make_plan(
    specs: Sequence[Spec], tasks: Sequence[TaskInfo], references: References, stored: Stored
) -> Plan:
    valid = _of_current_weights(stored.candidates, specs, stored.versions)
    valid = _of_current_references(valid, specs, references, stored.versions)

    columns = {task.label: column for column, task in enumerate(tasks)}
    places = valid["number"].to_numpy(), valid["task"].map(columns).to_numpy(dtype=int)
    is_left = np.ones((len(specs), len(tasks)), dtype=bool)
    is_left[places] = False
    for task in tasks:  # A group is combined again whenever one of its members is computed.
        is_left[:, columns[task.label]] |= is_left[:, [columns[member] for member in task.members]].any(
            axis=1
        )

    finished, is_recounted = _with_counts_of_grid(valid[~is_left[places]], specs)
    notices = _notices_of_other_sources(stored.newest, valid, specs)
    return Plan(
        specs, list(columns), references, is_left, finished, finished[is_recounted], stored.versions, notices
    )


def _of_current_weights(
    cells: pd.DataFrame, specs: Sequence[Spec], versions: Mapping[Spec, str]
) -> pd.DataFrame:
    stored = cells["version"].cat
    current_codes = stored.categories.get_indexer([versions.get(spec) for spec in specs])
    return cells[stored.codes == current_codes[cells["number"]]]


def _of_current_references(
    cells: pd.DataFrame, specs: Sequence[Spec], references: References, versions: Mapping[Spec, str]
) -> pd.DataFrame:
    outdated = []
    for row in cells[cells["task"].isin(list(references.by_label))].itertuples():
        reference = references.of(specs[row.number])[row.task]
        if isinstance(reference, Spec):
            is_current = row.reference == identify_reference(reference, versions.get(reference, ""))
        else:
            is_current = reference is None and row.reference == NO_REFERENCE
        if not is_current:
            outdated.append(row.Index)
    return cells.drop(outdated) if outdated else cells


def _with_counts_of_grid(cells: pd.DataFrame, specs: Sequence[Spec]) -> tuple[pd.DataFrame, np.ndarray]:
    """`params` and `tokens` decide no number, so a grid that states new ones needs nothing computed."""
    counts, has_changed = {}, np.zeros(len(cells), dtype=bool)
    for name in "params", "tokens":
        stated = np.array([getattr(spec, name) for spec in specs], dtype=float)[cells["number"]]
        counts[name] = np.where(np.isnan(stated), cells[name], stated)
        has_changed |= ~np.isnan(stated) & (stated != cells[name].to_numpy())
    return cells.assign(**counts), has_changed


def _notices_of_other_sources(newest: pd.DataFrame, valid: pd.DataFrame, specs: Sequence[Spec]) -> list[str]:
    """Two runs can easily get one default label, such as 'checkpoints'."""
    replaced = newest[~newest["number"].isin(valid["number"])]
    sources = [(row.source, specs[row.number].origin) for row in replaced.itertuples()]
    clashes = [f"{new} follows {old}" for old, new in sources if old != new]
    if not clashes:
        return []
    return [
        f"Under the same labels as stored results from elsewhere, {listing(clashes, 2)}. "
        "open_results shows only the newest: if these are different runs, give each a family."
    ]
