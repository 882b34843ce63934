"""Finding the stored steps that a run left behind when it was resumed from an earlier one.

The sign of that is a step whose weights have been saved again. A later step was abandoned if it is older
than those. It may instead be that only the one step was repaired, so a later step that is still on disk
counts only if the trainer is known to have gone back.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from stepgrid._support import named_steps, run_name, warn
from stepgrid.checkpoints import Spec, have_forked
from stepgrid.results import CHECKPOINT, IMPORTED, Store
from stepgrid.suites import Labels, Run

Abandoned = Mapping[Run, Sequence[int]]  # Their steps.


def find_abandoned(
    records: pd.DataFrame, versions: Mapping[Spec, str], *, is_live: bool = False
) -> Abandoned:
    """`versions` are as they are now. A run that `is_live` is being written by a trainer."""
    seen = records[(records["version"] != "") & (records["key"] != IMPORTED)]
    seen = seen.sort_values("time").drop_duplicates([*CHECKPOINT, "version", "abandoned"])
    history = defaultdict(list)
    for record in seen[[*CHECKPOINT, "version", "source", "time", "abandoned"]].itertuples(index=False):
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


def abandon(store: Store, abandoned: Abandoned) -> None:
    for run, steps in abandoned.items():
        store.abandon(run, steps)
    for run, steps in abandoned.items():
        warn(
            f"{run_name(*run)} has been trained again from before {named_steps(steps)}, whose results are "
            "now left out of its curve. open_results(abandoned=True) still shows them."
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
    own = records[is_of_step & (records["version"] == version)]
    others = records[is_of_step & (records["version"] != version)]
    return bool(((others["sweep"] > held_since) | (others["time"] > own["time"].max())).any())


def _is_saved_again(spec: Spec, version: str, sightings: Sequence[pd.Series]) -> bool:
    """Another tokenizer or loader, or another folder under the same labels, is no new save."""
    if not isinstance(path := spec.original or spec.source, Path):
        return False
    earlier = {own.version.partition("+")[0] for own in sightings if _path_of(own).parent == path.parent}
    return bool(earlier) and version.partition("+")[0] not in earlier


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
