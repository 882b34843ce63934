"""Why a stored result no longer holds: the weights, the task, the data or the code."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stepgrid._support import listing
from stepgrid.labels import ingredients_of, transform_keys_in
from stepgrid.results import CHECKPOINT, CURRENT_RULES, IMPORTED
from stepgrid.store import Store
from stepgrid.sweep.planning._evaluator import Evaluator
from stepgrid.sweep.planning._plan import Plan
from stepgrid.users_code import CurrentReads, Input, digest_now, names_read


class Reason(NamedTuple):
    cause: str = ""  # "weights", "task", "data", "code", or empty if nothing has changed.
    detail: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


OTHER_WEIGHTS = Reason("weights", "the checkpoint's files have changed")
OTHER_DEFINITION = Reason("task", "its prompts, items, arguments or libraries have changed")
EARLIER_FAULT = Reason("code", "a fault of an earlier stepgrid may have touched it")


class Changes:
    """Compares what sweeps noted of their inputs with what is on disk now. It runs no user's code."""

    def __init__(self, store: Store) -> None:
        self._noted: dict[tuple[str, str], list[tuple[int, list[Input]]]] = defaultdict(list)
        for number, call in store.calls().items():
            for label, made in call.get("made_from", {}).items():
                self._noted[label, made["key"]].append((number, made["inputs"]))
        self._reads = CurrentReads()
        self._digest_now = cache(
            lambda kind, file, names: digest_now({"kind": kind, "file": file, "names": names})
        )
        self._in_inputs = cache(self._compare)

    def knows(self, made_from: Mapping[str, Any]) -> bool:
        """Whether these are the inputs that were last noted."""
        return all(
            made["inputs"]
            == max(self._noted[label, made["key"]], key=lambda noted: noted[0], default=(0, []))[1]
            for label, made in made_from.items()
        )

    def of_task(self, label: str, stored_as: str, key: str) -> Reason:
        return self._in_inputs((label, stored_as), key)

    def of_model(self, version: str) -> Reason:
        """In its transforms, or the function that loaded it."""
        parts = [("transform", key) for key in sorted(transform_keys_in(version))]
        parts += [("load", key) for key in re.findall(r"\+load-(\w+)", version)]
        return first_cause(*(self._in_inputs((f"{kind}-{key}",), key) for kind, key in parts))

    def of_reads(self, reads: str) -> Reason:
        if self._reads.match(reads):
            return Reason()
        names = listing((name for _, name in names_read(reads)), 3) or "too many files to follow"
        return Reason("data", f"its code reads {names}, where something has changed")

    def _compare(self, labels: tuple[str, ...], key: str) -> Reason:
        """An edit that left the key as it was is no change, once a sweep has found that out."""
        noted = sorted(
            (each for label in set(labels) for each in self._noted[label, key]), key=lambda each: each[0]
        )
        if not noted:
            return Reason()
        latest = noted[-1][1]
        now = {
            each["file"]: self._digest_now(each["kind"], each["file"], tuple(each.get("names", ())))
            for each in latest
        }
        if any({each["file"]: each["digest"] for each in inputs} == now for _, inputs in noted):
            return Reason()
        if changed := [each for each in latest if now[each["file"]] not in (None, each["digest"])]:
            files = [each["file"] for each in changed if each["kind"] == changed[0]["kind"]]
            return Reason(changed[0]["kind"], f"{listing(files, 3)} has changed")
        return Reason("", f"{listing((file for file in now if now[file] is None), 3)} is not here to check")


def first_cause(*reasons: Reason) -> Reason:
    """Failing that, the first remark."""
    return max(reasons, key=lambda reason: (bool(reason.cause), bool(reason.detail)), default=Reason())


def why_left(plan: Plan, evaluator: Evaluator) -> pd.DataFrame:
    """A row for each cell that the plan will compute, with its checkpoint's `spec`, its `task` and `why`."""
    store, tasks, latest = evaluator.store, evaluator.workload.tasks, {}
    if store:
        changes, records = (
            Changes(store),
            store.records({spec.run for spec in plan.specs}, without=["harness"]),
        )
        records = records[(records["status"] != "pending") & (records["key"] != IMPORTED)]
        # A result says more than a failure, and one of the same task more than one of an earlier definition.
        is_same = records["key"].isin([task.info.key for task in tasks.values()])
        ranked = records.iloc[np.lexsort([records["order"], records["status"] == "done", is_same])]
        latest = {
            (*(getattr(row, name) for name in CHECKPOINT), row.task, row.variant): row
            for row in ranked.itertuples()
        }
    rows = []
    for spec in plan.left:
        for label in plan.labels_left(spec):
            record = latest.get((*spec.labels, label, tasks[label].info.variant_json))
            why = "new" if record is None else _why(record, plan.versions.get(spec, ""), evaluator, changes)
            rows.append((spec, label, str(why)))
    return pd.DataFrame(rows, columns=["spec", "task", "why"])


def _why(record: Any, version: str, evaluator: Evaluator, changes: Changes) -> Reason | str:
    task, options = evaluator.workload.tasks[record.task], evaluator.settings.options
    if record.status == "failed":
        return "it failed before"
    if version and version != record.version:
        files, files_before = (
            [each.partition("+load-")[0] for each in ingredients_of(one)] for one in (version, record.version)
        )
        if files != files_before:
            return OTHER_WEIGHTS
        return first_cause(
            changes.of_model(record.version), Reason("code", "its transform or loader has changed")
        )
    if record.key != task.info.key:
        return first_cause(changes.of_task(record.task, record.stored_as, record.key), OTHER_DEFINITION)
    if evaluator.overwrites:
        return "overwrite was asked for"
    if (reason := changes.of_reads(record.reads)).cause:
        return reason
    if (options.items and not record.item_columns) or (options.log_samples and pd.isna(record.n_samples)):
        return "its items or samples were not kept"
    if task.is_group:
        return "one of its members is computed"
    if record.reference:
        return Reason("weights", "it was compared with another reference")
    return EARLIER_FAULT if record.rules != CURRENT_RULES else "some of its stored files are lost"
