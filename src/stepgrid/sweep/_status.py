"""Which of a store's cells are done, failed, missing or out of date, and why."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import pandas as pd

from stepgrid.checkpoints import changed_weights
from stepgrid.labels import ingredients_of
from stepgrid.results import CELL, CHECKPOINT, DIMENSIONS, IMPORTED, RUN, are_among
from stepgrid.store import Store, shown_cells
from stepgrid.sweep.planning import (
    EARLIER_FAULT,
    OTHER_DEFINITION,
    OTHER_WEIGHTS,
    Changes,
    Reason,
    first_cause,
)


def status(dir: str | os.PathLike[str], **selectors: Any) -> pd.DataFrame:
    """A row for each cell, with its `status`: "done", "failed", "missing" or "out of date".

    For one that is out of date, `cause` is "weights", "task", "data" or "code". `detail` says more.

    It looks at the checkpoints and at the files that the tasks were made from, but runs nothing. So a change
    in an installed library, a dataset on the hub, or a script's arguments shows only in a dry run.

    Args:
        dir: The `output_dir` of `evaluate`.
        **selectors: As in `open_results`.
    """
    store = Store(dir, must_exist=True)
    records = store.records(without=["harness"])
    cells = shown_cells(store, selectors, records=records)
    checker = _Checker(store, records, cells)
    rows = [
        [*(getattr(cell, name) for name in DIMENSIONS), *checker.status_of(cell)]
        for cell in cells.itertuples()
    ]
    table = pd.DataFrame(rows, columns=[*DIMENSIONS, "status", "cause", "detail"])
    return pd.concat([table, _never_asked_for(cells)]).sort_values(DIMENSIONS, ignore_index=True)


class _Checker:
    def __init__(self, store: Store, records: pd.DataFrame, cells: pd.DataFrame) -> None:
        self._changes, self._labels = Changes(store), records["task"].tolist()
        computed = cells[cells["key"] != IMPORTED].sort_values("order")
        self._newest = {
            cell.task: cell for cell in computed.drop_duplicates("task", keep="last").itertuples()
        }
        scored = computed.loc[computed["version"] != "", ["source", "version"]].drop_duplicates()
        self._weights = changed_weights(list(scored.itertuples(index=False, name=None)))
        self._replaced = {
            ingredients_of(version)[0]
            for (_, version), (is_changed, _) in self._weights.items()
            if is_changed
        }
        self._earlier = _earlier_results(records, cells.index[cells["status"] == "pending"])
        self._of_reads = cache(self._changes.of_reads)
        self._of_model = cache(self._changes.of_model)

    def status_of(self, cell: Any) -> tuple[str, str, str]:
        if cell.status == "failed":
            return "failed", "", cell.error.strip().partition("\n")[0]
        if cell.key == IMPORTED:
            return ("done", "", "imported") if cell.status == "done" else ("missing", "", "")
        if cell.status == "done":
            reason = self._what_changed(cell, cell)
            return "out of date" if reason.cause else "done", *reason
        if (earlier := self._earlier.get(cell.Index)) is None:
            return "missing", "", "a sweep has yet to compute it"
        return "out of date", *first_cause(self._what_changed(earlier, cell), _why_pending(earlier, cell))

    def _what_changed(self, result: Any, cell: Any) -> Reason:
        """`result` is the record of a result of the cell, which may be the cell's own."""
        is_changed, remark = self._weights.get((result.source, result.version), (False, ""))
        others = [*ingredients_of(result.version)[1:], result.reference.rpartition("@")[2]]
        newest = self._newest[cell.task]
        is_superseded = result.key != newest.key and not self._of_task(newest, newest).cause
        return first_cause(
            Reason("weights" if is_changed else "", remark),
            Reason("weights", "a checkpoint that went into it has changed")
            if self._replaced.intersection(others)
            else Reason(),
            self._of_model(result.version),
            self._of_task(result, cell),
            self._of_reads(result.reads),
            OTHER_DEFINITION if is_superseded else Reason(),
            EARLIER_FAULT if cell.may_be_wrong else Reason(),
        )

    def _of_task(self, result: Any, cell: Any) -> Reason:
        return self._changes.of_task(self._labels[cell.Index], result.stored_as, result.key)


def _earlier_results(records: pd.DataFrame, pending: pd.Index) -> Mapping[int, Any]:
    """The last result that each of these pending cells had, by its row."""
    done = records[(records["status"] == "done") & (records["key"] != IMPORTED)].sort_values("order")
    last = done.drop_duplicates(CELL, keep="last")
    found = records.loc[pending, CELL].reset_index(names="row").merge(last, on=CELL)
    return {record.row: record for record in found.itertuples()}


def _why_pending(earlier: Any, cell: Any) -> Reason:
    """Where a sweep has found a change, and has not yet computed the cell again."""
    is_same_record = earlier.id == cell.id
    if is_same_record and json.loads(earlier.about or "{}").get("members"):
        return Reason("task", "one of its members has changed")
    if earlier.reference:
        return Reason("weights", "it was compared with another reference")
    return (
        OTHER_WEIGHTS
        if is_same_record or cell.version != earlier.version
        else Reason("task", "a sweep is to compute it again")
    )


def _never_asked_for(cells: pd.DataFrame) -> pd.DataFrame:
    """The holes in each run: tasks that some of its checkpoints have, and others lack."""
    computed = cells.loc[cells["key"] != IMPORTED, DIMENSIONS].astype(
        dict.fromkeys(["family", "size", "task"], str)
    )
    grid = computed[CHECKPOINT].drop_duplicates().merge(computed[[*RUN, "task"]].drop_duplicates(), on=RUN)
    holes = grid[~are_among(grid, cells, DIMENSIONS)]
    return holes.assign(status="missing", cause="", detail="other steps of its run have this task")
