"""Finding the stored steps that a run left behind when it was resumed from an earlier one.

The sign of that is a step whose weights have been saved again. A later step was abandoned if it is older
than those. It may instead be that only the one step was repaired, so a later step that is still on disk
counts only if the trainer is known to have gone back.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from stepgrid import checkpoints
from stepgrid._support import hash_files, named_steps, warn
from stepgrid.checkpoints import Spec, have_forked
from stepgrid.errors import StepgridError
from stepgrid.labels import run_name
from stepgrid.results import CHECKPOINT, IMPORTED
from stepgrid.store import Store
from stepgrid.suites import Labels, Run
from stepgrid.weights import local_files

Abandoned = Mapping[Run, Sequence[int]]  # Their steps.


def find_abandoned(
    records: pd.DataFrame, versions: Mapping[Spec, str], *, is_live: bool = False
) -> Abandoned:
    """`versions` are as they are now. A run that `is_live` is being written by a trainer."""
    seen = records[(records["version"] != "") & (records["key"] != IMPORTED)]
    seen = seen.sort_values("time").drop_duplicates([*CHECKPOINT, "version", "weights", "abandoned"])
    history = defaultdict(list)
    for record in seen[[*CHECKPOINT, "version", "weights", "source", "time", "abandoned"]].itertuples(
        index=False
    ):
        history[record[:4]].append(record)

    abandoned = defaultdict(set)
    for spec, version in versions.items():
        if not _is_saved_again(spec, version, history.get(spec.labels, [])):
            continue
        for labels, sightings in history.items():
            is_later = labels[:3] == spec.run and labels[3] > spec.step and not sightings[-1].abandoned
            if is_later and _is_left_behind(sightings[-1], spec, is_live=is_live):
                abandoned[spec.run].add(labels[3])
    return {run: sorted(steps) for run, steps in abandoned.items()}


def with_forked(abandoned: Abandoned, records: pd.DataFrame, specs: Sequence[Spec]) -> Abandoned:
    """Adds each stored step whose Trainer's log went another way than that of its run's newest save."""
    seen = records[(records["version"] != "") & (records["commit"] == "")].sort_values("time")
    seen = seen.drop_duplicates(CHECKPOINT, keep="last")[[*CHECKPOINT, "source", "abandoned"]]
    stored = {record[:4]: record for record in seen.itertuples(index=False)}
    unscored = [spec for spec in specs if isinstance(spec.source, Path) and spec.labels not in stored]
    steps = {run: set(own) for run, own in abandoned.items()}
    for run, spec in {spec.run: spec for spec in sorted(unscored, key=lambda spec: spec.step)}.items():
        new, folder = Path(str(spec.source)), Path(str(spec.original or spec.source)).parent
        of_run = (earlier for labels, earlier in sorted(stored.items(), reverse=True) if labels[:3] == run)
        for record in (
            earlier for earlier in of_run if not earlier.abandoned and _path_of(earlier).parent == folder
        ):
            path = _path_of(record)
            if not (have_forked(path, new) and _latest("st_mtime_ns", path) < _latest("st_mtime_ns", new)):
                break
            steps.setdefault(run, set()).add(record.step)
    return {run: sorted(own) for run, own in steps.items()}


def with_relabelled(abandoned: Abandoned, records: pd.DataFrame, specs: Sequence[Spec]) -> Abandoned:
    """Adds each stored step whose very weights the grid now has under another step."""
    in_grid = {spec.labels for spec in specs}
    by_path = {(spec.run, spec.original or spec.source): spec for spec in specs}
    folders = {(run, path.parent) for run, path in by_path if isinstance(path, Path)}
    seen = records[(records["version"] != "") & (records["commit"] == "") & (records["abandoned"] == 0)]
    steps = {run: set(own) for run, own in abandoned.items()}
    for record in seen[[*CHECKPOINT, "version", "source"]].drop_duplicates().itertuples(index=False):
        if record[:4] in in_grid:
            continue
        spec = by_path.get(place := (record[:3], _path_of(record)))
        version = checkpoints.current_versions({spec: None}).get(spec, "") if spec else ""
        is_whole_folder = record.step == 0 and place in folders and "+load-" in record.version
        if is_whole_folder or version.partition("+")[0] == record.version.partition("+")[0]:
            steps.setdefault(record[:3], set()).add(record.step)
    return {run: sorted(own) for run, own in steps.items()}


def abandon(store: Store, abandoned: Abandoned) -> None:
    for run, steps in abandoned.items():
        store.abandon(run, steps)
    for run, steps in abandoned.items():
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


def is_replaced(spec: Spec, version: str, held_since: int, records: pd.DataFrame) -> bool:
    """Whether the store has seen a later save of a step than the one that an earlier watch left held."""
    is_of_step = pd.MultiIndex.from_frame(records[CHECKPOINT]).isin([spec.labels]) & (
        records["version"] != ""
    )
    of_this_save = records[is_of_step & (records["version"] == version)]
    others = records[is_of_step & (records["version"] != version)]
    return bool(((others["sweep"] > held_since) | (others["time"] > of_this_save["time"].max())).any())


def _is_saved_again(spec: Spec, version: str, sightings: Sequence[pd.Series]) -> bool:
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
    return not any(seen.weights and set(seen.weights.split()) <= hashes for seen in sightings)


def _is_left_behind(later: pd.Series, saved_again: Spec, *, is_live: bool) -> bool:
    path, new = _path_of(later), Path(str(saved_again.source))
    if not path.exists():
        return is_live or later.time < _latest("st_ctime_ns", new)
    is_older = _latest("st_mtime_ns", path) < _latest("st_mtime_ns", new)
    return is_older and (is_live or have_forked(path, new))


def _path_of(record: pd.Series) -> Path:
    return Path(record.source.partition(" + ")[0])


def _latest(time: str, checkpoint: Path) -> int:
    """Of a checkpoint's files. It is 0 if a trainer is deleting them."""
    try:
        files = list(checkpoint.iterdir()) if checkpoint.is_dir() else [checkpoint]
        return max((getattr(file.stat(), time) for file in files), default=0)
    except FileNotFoundError:
        return 0
