"""What the store already holds of a sweep, and which weights its checkpoints have now."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stepgrid import checkpoints
from stepgrid._support import listing, logger, quiet
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.measures import Options
from stepgrid.results import CHECKPOINT, NO_REFERENCE, are_among, to_frame
from stepgrid.store import Store, current_records, may_be_wrong
from stepgrid.suites import Labels
from stepgrid.sweep._workload import References, Workload
from stepgrid.sweep.planning._abandoned import forked_steps, overtaken_steps, relabelled_steps
from stepgrid.sweep.planning._old_cells import without_wrong_cells
from stepgrid.users_code import CurrentReads, names_read


@dataclass(frozen=True)
class Stored:
    """In each frame, the column `number` is the checkpoint's place in the grid, or -1.

    Attributes:
        candidates: Results of the same tasks and weights, oldest first. The columns `is_right`,
            `is_reusable` and `is_standing` say whether each still holds, whether it has
            every output that is now wanted, and whether readers are shown it.
        newest: For each checkpoint, the last record that says which weights it had.
        versions: As they are now, of local checkpoints that have records, and of the candidates' checkpoints
            and references.
        shown: The records that stand in the grid's runs.
        records: All records of those runs.
        abandoned: The stored steps that those runs turn out to have left behind.
    """

    candidates: pd.DataFrame
    newest: pd.DataFrame
    versions: Mapping[CheckpointSpec, str]
    shown: pd.DataFrame
    records: pd.DataFrame
    abandoned: Collection[Labels] = ()


def read_stored(
    store: Store | None,
    specs: Sequence[CheckpointSpec],
    workload: Workload,
    references: References,
    *,
    overwrite: bool,
) -> Stored:
    records = store.records({spec.run for spec in specs}) if store else to_frame([])
    grid = pd.MultiIndex.from_tuples([spec.labels for spec in specs])
    records["number"] = grid.get_indexer(pd.MultiIndex.from_frame(records[CHECKPOINT])) if len(records) else 0
    # An import has no version.
    fetched = records[(records["number"] >= 0) & (records["version"] != "")]
    seen = fetched[fetched["status"] != "failed"].sort_values(["order", "time"], kind="stable")
    newest = seen.drop_duplicates("number", keep="last")
    only_failed = fetched[~fetched["number"].isin(newest["number"])].drop_duplicates("number")
    candidates = of_same_tasks(seen[seen["status"] == "done"], workload)
    versions = _versions_now(pd.concat([only_failed, newest]), candidates, specs, references)
    candidates = _best_of_each(_of_current_weights(candidates, specs, versions), workload.options)

    is_reusable = _claims_outputs(candidates, workload.options) & (not overwrite)
    if store and not overwrite:
        is_reusable &= _has_whole_outputs(store, candidates, workload.options)
    shown = current_records(records)
    is_shown = candidates["id"].isin(shown["id"][shown["has_latest_key"] & (shown["status"] == "done")])
    doubted = may_be_wrong(candidates, records, store.calls) if store else pd.Series(dtype=bool)
    right = without_wrong_cells(_of_current_reads(candidates), doubted, specs, workload.tasks, versions)
    candidates = candidates.assign(
        is_right=candidates.index.isin(right.index),
        is_reusable=is_reusable,
        is_standing=is_shown | (candidates["reference"] == NO_REFERENCE) & _has_result(candidates, shown),
    )
    abandoned = overtaken_steps(records, versions) | forked_steps(records, specs)
    abandoned |= relabelled_steps(records, specs)
    return Stored(candidates, newest, versions, shown, records, abandoned)


def of_same_tasks(cells: pd.DataFrame, workload: Workload) -> pd.DataFrame:
    wanted = [(task.label, task.info.key, task.info.variant_json) for task in workload.tasks.values()]
    return cells[are_among(cells, wanted, ["task", "key", "variant"])]


def _versions_now(
    newest: pd.DataFrame, candidates: pd.DataFrame, specs: Sequence[CheckpointSpec], references: References
) -> dict[CheckpointSpec, str]:
    """The hub is asked only about checkpoints that may have something to reuse."""
    last_seen = _versions_of_references(candidates, specs, references)
    with_candidates = set(candidates["number"].unique().tolist())
    for number, source, version in newest[["number", "source", "version"]].itertuples(index=False):
        spec = specs[number]
        if number in with_candidates or all(isinstance(part, Path) for part in spec.parts.values()):
            last_seen[spec] = version if source == spec.origin else last_seen.get(spec)
    with quiet():
        return checkpoints.current_versions(last_seen)


def _versions_of_references(
    cells: pd.DataFrame, specs: Sequence[CheckpointSpec], references: References
) -> dict[CheckpointSpec, str | None]:
    """The version that each of these cells' references had when they were computed."""
    versions: dict[CheckpointSpec, str | None] = {}
    for row, reference in references.of_cells(cells, specs):
        name, _, version = row.reference.rpartition("@")
        if isinstance(reference, CheckpointSpec) and reference.id == name:
            versions[reference] = version
    return versions


def _of_current_weights(
    cells: pd.DataFrame, specs: Sequence[CheckpointSpec], versions: Mapping[CheckpointSpec, str]
) -> pd.DataFrame:
    stored = cells["version"].cat
    current_codes = stored.categories.get_indexer([versions.get(spec) for spec in specs])
    return cells[stored.codes == current_codes[cells["number"]]]


def _of_current_reads(cells: pd.DataFrame) -> pd.DataFrame:
    """Without those whose code read a file or a variable that has changed since."""
    now = CurrentReads()
    stale = cells[~cells["reads"].isin(list(filter(now.match, cells["reads"].unique())))]
    for row in stale.drop_duplicates("task").itertuples():
        names = listing(name for _, name in names_read(row.reads)) or "too many files to follow"
        logger.info("%s is computed again, since what it read may have changed: %s.", row.task, names)
    return cells.drop(stale.index)


def _best_of_each(cells: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Of a result that was computed more than once, the newest copy that has the wanted outputs, if any."""
    ranked = cells.iloc[_claims_outputs(cells, options).to_numpy().argsort(kind="stable")]
    return ranked.drop_duplicates(["number", "task", "reference"], keep="last")


def _claims_outputs(cells: pd.DataFrame, options: Options) -> pd.Series:
    has_items, has_samples = cells["item_columns"] != "", cells["n_samples"].notna()
    return (has_items | (not options.items)) & (has_samples | (not options.log_samples))


def _has_whole_outputs(store: Store, cells: pd.DataFrame, options: Options) -> pd.Series:
    are_whole = store.outputs.are_whole("arrays", cells)
    if options.items:
        are_whole &= store.outputs.are_whole("items", cells)
    if options.log_samples:
        are_whole &= store.outputs.are_whole("samples", cells)
    store.files.warn_about_faults()
    return are_whole


def _has_result(cells: pd.DataFrame, shown: pd.DataFrame) -> np.ndarray:
    """Whether some result of each cell's task and weights stands, whatever it was compared with."""
    compared = shown[(shown["status"] == "done") & (shown["reference"] != "")]
    return are_among(cells, compared, ["number", "task", "key", "version"])
