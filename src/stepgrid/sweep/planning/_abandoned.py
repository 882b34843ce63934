"""Finding the stored steps that a run left behind when it was resumed from an earlier one.

The sign of that is a step whose weights have been saved again. A later step was abandoned if it is older
than those. It may instead be that only the one step was repaired, so a later step that is still on disk
counts only if the trainer is known to have gone back.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from stepgrid import checkpoints
from stepgrid._support import hash_files, named_steps, warn
from stepgrid.checkpoints import CheckpointSpec, have_forked
from stepgrid.errors import StepgridError
from stepgrid.labels import run_name
from stepgrid.results import CHECKPOINT, IMPORTED, are_among, hashes_of_files, place_of_weights
from stepgrid.store import Store
from stepgrid.suites import Labels
from stepgrid.weights import local_files


def overtaken_steps(
    records: pd.DataFrame, versions: Mapping[CheckpointSpec, str], *, is_live: bool = False
) -> set[Labels]:
    """`versions` are as they are now. A run that `is_live` is being written by a trainer."""
    columns = [*CHECKPOINT, "version", "weights", "abandoned"]
    seen = records[(records["version"] != "") & (records["key"] != IMPORTED)]
    seen = seen.sort_values("time").drop_duplicates(columns)
    history = defaultdict(list)
    for record in seen[[*columns, "source", "time"]].itertuples(index=False):
        history[record[:4]].append(record)

    overtaken = set()
    for spec, version in versions.items():
        if not _is_saved_again(spec, version, history.get(spec.labels, [])):
            continue
        for labels, sightings in history.items():
            is_later = labels[:3] == spec.run and labels[3] > spec.step and not sightings[-1].abandoned
            if is_later and _is_left_behind(sightings[-1], spec, is_live=is_live):
                overtaken.add(labels)
    return overtaken


def forked_steps(records: pd.DataFrame, specs: Sequence[CheckpointSpec]) -> set[Labels]:
    """Each stored step whose Trainer's log went another way than that of its run's newest save."""
    seen = records[(records["version"] != "") & (records["commit"] == "")].sort_values("time")
    seen = seen.drop_duplicates(CHECKPOINT, keep="last")[[*CHECKPOINT, "source", "abandoned"]]
    stored = {record[:4]: record for record in seen.itertuples(index=False)}
    unscored = [spec for spec in specs if isinstance(spec.source, Path) and spec.labels not in stored]
    last_of_each_run = {spec.run: spec for spec in sorted(unscored, key=lambda spec: spec.step)}
    forked = set()
    for run, spec in last_of_each_run.items():
        new, folder = Path(str(spec.source)), Path(str(spec.original or spec.source)).parent
        for labels in sorted((labels for labels in stored if labels[:3] == run), reverse=True):
            path = _path_of(stored[labels])
            if stored[labels].abandoned or path.parent != folder:
                continue
            if not (have_forked(path, new) and _latest("st_mtime_ns", path) < _latest("st_mtime_ns", new)):
                break
            forked.add(labels)
    return forked


def relabelled_steps(records: pd.DataFrame, specs: Sequence[CheckpointSpec]) -> set[Labels]:
    """Each stored step whose very weights the grid now has under another step."""
    in_grid = {spec.labels for spec in specs}
    by_path = {(spec.run, spec.original or spec.source): spec for spec in specs}
    folders = {(run, path.parent) for run, path in by_path if isinstance(path, Path)}
    seen = records[(records["version"] != "") & (records["commit"] == "") & (records["abandoned"] == 0)]
    relabelled = set()
    for record in seen[[*CHECKPOINT, "version", "source"]].drop_duplicates().itertuples(index=False):
        if record[:4] in in_grid:
            continue
        place = record[:3], _path_of(record)
        spec = by_path.get(place)
        version = checkpoints.current_versions({spec: None}).get(spec, "") if spec else ""
        is_whole_folder = record.step == 0 and place in folders and "+load-" in record.version
        if is_whole_folder or version.partition("+")[0] == record.version.partition("+")[0]:
            relabelled.add(record[:4])
    return relabelled


def abandon(store: Store, abandoned: Collection[Labels]) -> None:
    steps_by_run = defaultdict(list)
    for labels in sorted(abandoned):
        steps_by_run[labels[:3]].append(labels[3])
    for run, steps in steps_by_run.items():
        store.abandon(run, steps)
    for run, steps in steps_by_run.items():  # Only now, since a warning may be raised as an error.
        warn(
            f"{run_name(*run)} has been trained again from before {named_steps(steps)}, or has those "
            "weights under another step. Their results are now left out of its curve. "
            "open_results(abandoned=True) still shows them."
        )


def abandoned_versions(records: pd.DataFrame) -> set[tuple[Labels, str]]:
    """The weights that are still abandoned. Evaluating a checkpoint again takes it back into its run."""
    latest = records.sort_values("time").drop_duplicates([*CHECKPOINT, "version"], keep="last")
    rows = latest.loc[latest["abandoned"] != 0, [*CHECKPOINT, "version"]].itertuples(index=False, name=None)
    return {(row[:4], row[4]) for row in rows}


def is_replaced(spec: CheckpointSpec, version: str, held_since: int, records: pd.DataFrame) -> bool:
    """Whether the store has seen a later save of a step than the one that an earlier watch left held."""
    is_of_step = are_among(records, [spec.labels], CHECKPOINT) & (records["version"] != "")
    of_this_save = records[is_of_step & (records["version"] == version)]
    others = records[is_of_step & (records["version"] != version)]
    return bool(((others["sweep"] > held_since) | (others["time"] > of_this_save["time"].max())).any())


def _is_saved_again(spec: CheckpointSpec, version: str, sightings: Sequence[pd.Series]) -> bool:
    """Another tokenizer or loader, or another folder under the same labels, is no new save."""
    if not isinstance(path := spec.original or spec.source, Path):
        return False
    earlier = {seen.version.partition("+")[0] for seen in sightings if _path_of(seen).parent == path.parent}
    if not earlier or version.partition("+")[0] in earlier:
        return False
    try:  # Nor is an edit to its config.
        hashes = set(hash_files(*local_files(spec, "model")).values())
    except (OSError, StepgridError):
        return True
    return not any(
        seen.weights and set(hashes_of_files(seen.weights).split()) <= hashes for seen in sightings
    )


def _is_left_behind(later: pd.Series, saved_again: CheckpointSpec, *, is_live: bool) -> bool:
    path, new = _path_of(later), Path(str(saved_again.source))
    if not path.exists():
        return is_live or later.time < _latest("st_ctime_ns", new)
    is_older = _latest("st_mtime_ns", path) < _latest("st_mtime_ns", new)
    return is_older and (is_live or have_forked(path, new))


def _path_of(record: pd.Series) -> Path:
    return Path(place_of_weights(record.source))


def _latest(time: str, checkpoint: Path) -> int:
    """Of a checkpoint's files. It is 0 if a trainer is deleting them."""
    try:
        files = list(checkpoint.iterdir()) if checkpoint.is_dir() else [checkpoint]
        return max((getattr(file.stat(), time) for file in files), default=0)
    except FileNotFoundError:
        return 0
