"""Which of a cell's records stands.

A cell gathers records as its task is edited, its checkpoint is trained again, and attempts fail. In order:

1. A record is outdated if other weights have since been seen under its checkpoint's labels.
2. A failure or an announcement counts for nothing if the very result that it was after is stored.
3. Records under the key that the run's task was last given go first, and the newest of those stands.
4. A cell that was never asked for under that key keeps its newest result.
5. A group is pending while one of its members stands under another key than the one that went into it.
6. A cell is left out if the record that would stand is of a step that its run has abandoned.
"""

import json
from collections import defaultdict

import numpy as np
import pandas as pd

from stepgrid.results import BEFORE_ALL, CELL, CHECKPOINT, IMPORTED, NO_REFERENCE, RUN, are_among, replaced

_OF_A_RESULT = ["error", "commit", "weights", "method", "path", "software", "item_columns", "arrays"]


def current_records(records: pd.DataFrame, *, with_retired: bool = False) -> pd.DataFrame:
    """A row of `records` for each cell. A cell's import and its computed result both stand.

    A part that its task no longer has, such as a renamed condition, is retired. So is an abandoned step.
    """
    history = _history(records)
    history = history[~_is_empty_comparison(history)]
    counted = history[~_is_answered(history)]
    winners = _best_of_each_cell(counted)
    winners = _with_failures_for_announcements(winners, history).sort_index()
    cells = records.loc[winners.index]
    is_stale = winners["outdated"] | _has_edited_member(cells, records)
    cells = as_pending(cells, is_stale).assign(has_latest_key=winners["latest_key"])
    return cells if with_retired else cells[~_is_retired(cells, records) & (cells["abandoned"] == 0)]


def is_outdated(records: pd.DataFrame) -> pd.Series:
    """Whether each record is of weights that have since been replaced."""
    return _history(records)["outdated"].reindex(records.index)


def is_superseded(records: pd.DataFrame) -> pd.Series:
    """Whether each is a failure or an announcement that a later record has made meaningless for good."""
    history = _history(records)
    pairs = _pairs(history[~history["done"]], history)
    is_later = pairs["position_other"] > pairs["position"]
    says_as_much = pairs["done_other"] | (pairs["failed_other"] == pairs["failed"])
    superseded = pairs["row"][is_later & says_as_much & _agree(pairs, "version", "reference", "rules")]
    return pd.Series(records.index.isin(superseded), records.index)


def _best_of_each_cell(history: pd.DataFrame) -> pd.DataFrame:
    """Rules 3 and 4. Each line outranks those before it, and of equal records the newest wins."""
    is_valid = ~history["outdated"]
    rank = pd.Series(0, history.index)
    rank[is_valid & history["failed"]] = 1
    rank[is_valid & history["done"]] = 2
    rank[history["latest_key"]] = 3
    rank[is_valid & history["latest_key"]] = 4
    return history.iloc[np.argsort(rank.to_numpy(), kind="stable")].drop_duplicates("cell", keep="last")


def _history(records: pd.DataFrame) -> pd.DataFrame:
    """The records, oldest first, with numbers in place of text. -1 stands for empty text."""
    names = [*CELL, "key", "version", "reference", "rules", "status", "abandoned", "sweep", "order", "time"]
    rows = records[names].sort_values(["order", "time"], kind="stable")
    rows = rows.assign(imported=rows["key"] == IMPORTED)

    def groups(*columns: str) -> pd.Series:
        return rows.groupby(list(columns), observed=True, sort=False).ngroup()

    history = pd.DataFrame(
        {
            **{
                name: rows[name].cat.codes.where(rows[name] != "", -1)
                for name in ("key", "version", "reference", "rules")
            },
            "cell": groups(*CELL, "imported"),
            "position": np.arange(len(rows)),
            "done": rows["status"] == "done",
            "failed": rows["status"] == "failed",
            "abandoned": rows["abandoned"] != 0,
            "uncompared": rows["reference"] == NO_REFERENCE,
        }
    )
    latest_key = history["key"].groupby(groups(*RUN, "task", "variant", "imported")).transform("last")
    history["latest_key"] = (history["key"] == latest_key) & (rows["order"] != BEFORE_ALL)

    # A failure may be of a folder that was half deleted, and format 1's results stand as they always did.
    has_version = history["version"] >= 0
    # Sweeps can overlap, so a record's own time says when its weights were seen, unless it was merged.
    history["seen"] = rows["time"].where(rows["order"] >= 0, rows["order"]).rank(method="first")
    sightings = history[["version", "seen"]].where(has_version & ~history["failed"] & (rows["sweep"] != 0))
    latest = sightings.loc[history["seen"].sort_values().index].groupby(groups(*CHECKPOINT)).transform("last")
    latest = latest.reindex(history.index)
    is_earlier = history["seen"] < latest["seen"]
    history["outdated"] = has_version & is_earlier & (history["version"] != latest["version"])
    return history


def _is_empty_comparison(history: pd.DataFrame) -> pd.Series:
    """A grid that starts later has nothing to compare its first step with, though an earlier one had."""
    if not history["uncompared"].any():
        return history["uncompared"]
    groups = [history[name] for name in ("cell", "key", "version")]
    return history["uncompared"] & (history["done"] & ~history["uncompared"]).groupby(groups).transform("any")


def _is_answered(history: pd.DataFrame) -> np.ndarray:
    results = history[history["done"] & ~history["outdated"] & ~history["abandoned"]]
    pairs = _pairs(history[~history["done"]], results)
    return history.index.isin(pairs["row"][_agree(pairs, "version", "reference", "rules")])


def _pairs(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Each of the rows beside each of the others that has its cell and key."""
    names = ["cell", "key", "version", "reference", "rules", "position", "done", "failed"]
    return (
        rows[names].reset_index(names="row").merge(others[names], on=["cell", "key"], suffixes=("", "_other"))
    )


def _agree(pairs: pd.DataFrame, *names: str) -> np.ndarray:
    """What a row does not state, such as the version of what could not be fetched, agrees with anything."""
    return np.all([(pairs[name] < 0) | (pairs[name] == pairs[f"{name}_other"]) for name in names], axis=0)


def _with_failures_for_announcements(winners: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """While a cell waits to be tried again, it is still failed."""
    waiting = winners[~winners["done"] & ~winners["failed"]]
    failures = history[history["failed"] & ~history["outdated"] & ~history["abandoned"]]
    is_same = are_among(failures, waiting, ["cell", "key"])
    return pd.concat([winners, failures[is_same]]).drop_duplicates("cell", keep="last")


def _has_edited_member(cells: pd.DataFrame, records: pd.DataFrame) -> np.ndarray:
    is_stale = np.zeros(len(cells), dtype=bool)
    definitions = records.loc[records["key"] != IMPORTED, ["task", "variant", "key"]].drop_duplicates()
    edited = definitions[definitions.duplicated(["task", "variant"], keep=False)]
    variants = {(task, key): variant for task, variant, key in edited.itertuples(index=False)}
    for text in cells["about"].unique() if variants else ():
        about = json.loads(text or "{}")
        for task, key in zip(about.get("members", ()), about.get("member_keys", ()), strict=False):
            if (task, key) in variants:
                members = cells[(cells["task"] == task) & (cells["variant"] == variants[task, key])]
                redefined = members[~members["key"].isin([key, IMPORTED])]
                is_group = (cells["about"] == text).to_numpy()
                is_stale[is_group] |= are_among(cells[is_group], redefined, CHECKPOINT)
    return is_stale


def as_pending(cells: pd.DataFrame, where: pd.Series) -> pd.DataFrame:
    if not where.any():
        return cells
    emptied = {name: replaced(cells[name], where, "") for name in _OF_A_RESULT if name in cells}
    metrics = cells["metrics"].array.take(np.where(where, -1, np.arange(len(cells))), allow_fill=True)
    return cells.assign(**emptied, status=replaced(cells["status"], where, "pending"), metrics=metrics)


def _is_retired(cells: pd.DataFrame, records: pd.DataFrame) -> np.ndarray:
    definitions = records[["task", "variant", "about"]].drop_duplicates()
    members = {
        tuple(row): json.loads(row.about or "{}").get("members", [])
        for row in definitions.itertuples(index=False)
    }
    ever_had: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (task, variant, _), labels in members.items():
        ever_had[task, variant] |= {label for label in labels if label.startswith(f"{task}/")}

    is_retired = np.zeros(len(cells), dtype=bool)
    for (task, variant, about), labels in members.items():
        if gone := ever_had[task, variant] - set(labels):
            is_whole = (cells["task"] == task) & (cells["variant"] == variant) & (cells["about"] == about)
            wholes = cells.loc[is_whole & (cells["sweep"] != 0), [*CHECKPOINT, "order"]]
            parts = cells.assign(at=np.arange(len(cells)))[cells["task"].isin(gone)]
            for part in parts.merge(wholes, on=CHECKPOINT, suffixes=("", "_whole")).itertuples():
                is_retired[part.at] |= part.order < part.order_whole and _is_under(part.about, about)
    return is_retired


def _is_under(part: str, whole: str) -> bool:
    """Whether a part was scored with the settings of the whole, given the `about` of each."""
    of_part, shared = (json.loads(about)["settings"] for about in (part, whole))
    return all(shared.get(name, value) == value for name, value in of_part.items())
