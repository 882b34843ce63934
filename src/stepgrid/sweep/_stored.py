"""What the store already holds of a sweep, and which weights its checkpoints have now.

This is all the reading that planning needs: of the store, of local files and of the hub.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from stepgrid import checkpoints
from stepgrid._support import quiet
from stepgrid.checkpoints import Spec
from stepgrid.results import CHECKPOINT, Store, current, to_frame
from stepgrid.sweep._corrected import without_wrong_cells
from stepgrid.sweep._references import References
from stepgrid.sweep._workload import Workload


@dataclass(frozen=True)
class Stored:
    """In both frames, the column `number` is the checkpoint's place in the grid."""

    candidates: pd.DataFrame  # Done cells of the same tasks, with every output that is now wanted.
    newest: pd.DataFrame  # Each checkpoint's newest done cell, of any task.
    versions: Mapping[Spec, str]  # Of the candidates' checkpoints and references, as they are now.


def read_stored(
    store: Store | None, specs: Sequence[Spec], workload: Workload, references: References, *, overwrite: bool
) -> Stored:
    done = _done_cells(store, specs)
    newest = done.sort_values("time", kind="stable").drop_duplicates("number", keep="last")
    versions = {
        specs[row.number]: row.version
        for row in newest.itertuples()
        if row.source == specs[row.number].origin
    }
    if store is None or overwrite:
        return Stored(done[:0], newest, versions)
    candidates = _of_same_tasks(done, workload)
    options = workload.options
    candidates = candidates[store.has_outputs(candidates, items=options.items, samples=options.log_samples)]
    if len(candidates):
        last_seen = _versions_of_references(candidates, specs, references)
        for spec in (specs[number] for number in candidates["number"].unique()):
            last_seen[spec] = versions.get(spec) or last_seen.get(spec)
        with quiet():
            versions |= checkpoints.current_versions(last_seen)
        candidates = without_wrong_cells(candidates, specs, workload.tasks, versions)
    return Stored(candidates, newest, versions)


def _done_cells(store: Store | None, specs: Sequence[Spec]) -> pd.DataFrame:
    """The grid's computed cells. An imported one has no version."""
    cells = current(store.records({spec.run for spec in specs}), to_resume=True) if store else to_frame([])
    grid = pd.MultiIndex.from_tuples([spec.labels for spec in specs])
    cells["number"] = grid.get_indexer(pd.MultiIndex.from_frame(cells[CHECKPOINT])) if len(cells) else 0
    return cells[(cells["number"] >= 0) & (cells["status"] == "done") & (cells["version"] != "")]


def _of_same_tasks(cells: pd.DataFrame, workload: Workload) -> pd.DataFrame:
    wanted = [(task.label, task.info.key, task.info.variant_json) for task in workload.tasks.values()]
    return cells[pd.MultiIndex.from_frame(cells[["task", "key", "variant"]]).isin(wanted)]


def _versions_of_references(
    cells: pd.DataFrame, specs: Sequence[Spec], references: References
) -> dict[Spec, str | None]:
    """The version that each of these cells' references had when they were computed."""
    versions: dict[Spec, str | None] = {}
    for row in cells[cells["task"].isin(list(references.by_label))].itertuples():
        reference = references.of(specs[row.number])[row.task]
        name, _, version = row.reference.rpartition("@")
        if isinstance(reference, Spec) and reference.name == name:
            versions[reference] = version
    return versions
