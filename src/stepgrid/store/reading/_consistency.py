"""Warnings about curves that join results which may not belong together."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stepgrid._support import listing, warn
from stepgrid.labels import split_family, transform_keys_in
from stepgrid.results import CHECKPOINT, IMPORTED, RUN, checkpoint_name, hashes_of_files, place_of_weights


def warn_about_mixed_cells(cells: pd.DataFrame) -> None:
    """A store can gather cells from many calls, which need not agree with one another."""
    done = cells.loc[cells["status"] == "done", [*CHECKPOINT, "task", "key", "version", "reads"]]
    _warn_about_mixed_definitions(done)
    _warn_about_mixed_weights(done)
    _warn_about_mixed_transforms(done)
    _warn_about_mixed_reads(done)


def warn_about_mixed_runs(cells: pd.DataFrame, records: pd.DataFrame) -> None:
    """One label may have served two training runs. `cells` stand among `records`."""
    warn_about_mixed_folders(cells, records)
    _warn_about_retraining(cells, records)


def warn_about_mixed_folders(cells: pd.DataFrame, records: pd.DataFrame) -> None:
    for family, homes in folders_under_one_label(cells, records):
        warn(
            f"The label {family} is shared by checkpoints from {listing(homes)}, whose curve may mix two "
            "runs. If they are two, give each a family, and remove the strays with `stepgrid store "
            "drop`. If they are one, give it a name of its own, with `stepgrid store rename` and with "
            "family."
        )


def folders_under_one_label(cells: pd.DataFrame, records: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """A family is by default the name of a folder or repo, and two runs can easily have the same."""
    shown = _with_homes(cells)[[*RUN, "home"]].drop_duplicates()
    if not shown.duplicated(RUN).any():
        return
    # A run that was moved has the same weights in both places. Two runs may well start from the same.
    seen = _with_homes(records[(records["version"] != "") & (records["step"] > 0)])
    moves = seen.merge(seen, on=[*CHECKPOINT, "version"])[[*RUN, "home_x", "home_y"]].drop_duplicates()
    pairs = seen.merge(seen, on=CHECKPOINT).query("home_x != home_y")
    is_same = pairs["version_x"].astype(str) == pairs["version_y"].astype(str)
    agree = is_same.groupby([pairs[name] for name in (*CHECKPOINT, "home_x", "home_y")], observed=True).any()
    # Two runs may also branch from a later step. Then both are still there, and differ after it.
    branched = {pair[-2:] for pair in agree.index[~agree] if all(Path(home).exists() for home in pair[-2:])}
    same_as: dict[tuple[object, ...], set[str]] = defaultdict(set)
    for *run, one, other in moves.itertuples(index=False):
        if (one, other) in branched:
            continue
        joined = {one, other} | same_as[*run, one] | same_as[*run, other]
        same_as |= {(*run, home): joined for home in joined}
    for run, homes in shown.groupby(RUN, observed=True)["home"]:
        if not set(homes) <= {homes.iloc[0], *same_as[*run, homes.iloc[0]]}:
            yield run[0], homes.tolist()


def _with_homes(rows: pd.DataFrame) -> pd.DataFrame:
    """Those checkpoints whose family is the name of a folder or repo that holds them, with that `home`."""

    def home(source: str, family: str) -> str:
        name = split_family(family)[0]
        before, found, _ = f"{place_of_weights(source)}/".replace("@", "/").rpartition(f"/{name}/")
        return f"{before}/{name}" if found else ""

    rows = rows.loc[rows["key"] != IMPORTED, [*CHECKPOINT, "source", "version"]].drop_duplicates()
    homes = list(map(home, rows["source"].tolist(), rows["family"].tolist()))
    return rows.assign(home=pd.Series(homes, rows.index, dtype=str)).query("home != ''")


def _warn_about_retraining(cells: pd.DataFrame, records: pd.DataFrame) -> None:
    """Where some of a local run's weights were replaced, the steps not seen since are in doubt."""
    is_local = (records["weights"] != "") & (records["commit"] == "") & (records["status"] == "done")
    scored = records.loc[is_local, [*CHECKPOINT, "weights", "order", "sweep"]].sort_values("order")
    scored["weights"] = scored["weights"].map(hashes_of_files)
    firsts = scored.drop_duplicates([*CHECKPOINT, "weights"])
    replacements = firsts[firsts.duplicated(CHECKPOINT) & (firsts["sweep"] != 0)]
    if replacements.empty:
        return
    last_seen = scored.drop_duplicates(CHECKPOINT, keep="last").merge(
        replacements.drop_duplicates(RUN, keep="last")[[*RUN, "order"]], on=RUN, suffixes=("", "_of_change")
    )
    shown = cells.loc[(cells["status"] == "done") & (cells["key"] != IMPORTED), CHECKPOINT].drop_duplicates()
    doubtful = last_seen[last_seen["order"] < last_seen["order_of_change"]].merge(shown, on=CHECKPOINT)
    if len(doubtful):
        warn(
            "Other steps of their run have been trained again since "
            f"{listing(map(checkpoint_name, doubtful.itertuples()), 3)} were scored, so a curve may mix two "
            "runs. Evaluate those steps again or, if they are gone, remove them with `stepgrid store drop`."
        )


def _warn_about_mixed_definitions(done: pd.DataFrame) -> None:
    """One run may be all imported and another all computed, but computed cells should share one key."""
    keys = done.drop_duplicates([*RUN, "task", "key"])
    computed = keys[keys["key"] != IMPORTED].drop_duplicates(["task", "key"])
    mixed = pd.concat([keys[keys.duplicated([*RUN, "task"])], computed[computed.duplicated("task")]])
    if len(mixed):
        warn(
            f"The cells of {listing(mixed['task'].unique(), 3)} mix two definitions of the task: its data, "
            "options, prompts or code differed, or some were imported. Evaluate the whole grid again."
        )


def _warn_about_mixed_weights(done: pd.DataFrame) -> None:
    versions = done[done["version"] != ""].drop_duplicates([*CHECKPOINT, "version"])
    if len(mixed := versions[versions.duplicated(CHECKPOINT)]):
        warn(
            f"The weights of {listing(map(checkpoint_name, mixed.itertuples()), 3)} changed after "
            "some of their tasks were scored. Evaluate those tasks again to mend that."
        )


def _warn_about_mixed_transforms(done: pd.DataFrame) -> None:
    keys = defaultdict(set)
    for family, version in done[["family", "version"]].drop_duplicates().itertuples(index=False):
        keys[family].add(transform_keys_in(version))
    if families := [family for family, found in keys.items() if len(found - {frozenset()}) > 1]:
        warn(
            f"The cells of {listing(families, 3)} mix two versions of its transform: its code or its files "
            "differed. Evaluate the whole grid again."
        )


def _warn_about_mixed_reads(done: pd.DataFrame) -> None:
    digests = defaultdict(set)
    for task, record in done[["task", "reads"]].drop_duplicates().itertuples(index=False):
        for entry in filter(None, map(json.loads, record.splitlines())):
            digests[task, str(entry["names"])].add(entry["digest"])
    if tasks := dict.fromkeys(task for (task, _), found in digests.items() if len(found) > 1):
        warn(
            f"A file or a variable that {listing(tasks, 3)} reads has changed between its cells. Evaluate "
            "the whole grid again."
        )
