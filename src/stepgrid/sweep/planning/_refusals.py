"""Refusing, before any download, a sweep that could only fail, or that would hide stored results."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from stepgrid import weights
from stepgrid._support import listing, quiet
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError
from stepgrid.labels import ingredients_of
from stepgrid.measures import context_too_long
from stepgrid.store import folders_under_one_label
from stepgrid.sweep.planning._entries import FIELD_MARK
from stepgrid.sweep.planning._plan import Plan
from stepgrid.sweep.planning._stored import Stored
from stepgrid.tasks import Task


def check_compatibility(specs: Sequence[CheckpointSpec], tasks: Sequence[Task]) -> None:
    """Refuse tasks that some model cannot do, as far as its suite or its config alone can tell."""
    generating = [task.label for task in tasks if task.generates]
    context_length = max((task.context_length or 0 for task in tasks), default=0)
    if not (generating or context_length):
        return
    one_of_each_model = {(spec.intact.family, spec.size): spec.intact for spec in specs}
    for spec in one_of_each_model.values():
        with quiet():
            config = weights.peek_config(spec) if context_length or spec.masked is None else None
        if generating and (spec.masked or (config and weights.kind_of(config) == "masked")):
            raise InputError(
                f"{generating[0]} generates text, which the masked model {spec.model_name} cannot. "
                "Leave out the task, or evaluate that model separately."
            )
        if config and (most := weights.stated_max_length(config)) and context_length > most:
            raise context_too_long(context_length, most, spec.model_name)


def refuse_taken_labels(tasks: Sequence[Task], records: pd.DataFrame) -> None:
    """A task that has its default label must not hide the results of other files under that label."""
    done = records.loc[records["status"] == "done", ["task", "key", "about", "order"]].sort_values("order")
    for task in (task for task in tasks if task.info.files):
        of_label = done[done["task"] == task.label]
        if of_label.empty or (of_label["key"] == task.info.key).any():
            continue
        earlier = json.loads(of_label["about"].iloc[-1] or "{}").get("files", ())
        others = [file for file in earlier if not any(_is_same(file, now) for now in task.info.files)]
        if others:
            raise InputError(
                f"The label {task.label!r} belongs to the stored results of {listing(others)}, which those "
                f"of {listing(task.info.files)} would hide. Give it another, with tasks={{label: task}}, "
                f"LABEL=TASK or, in a study file, `as:`. To replace them, give it the label {task.label!r} "
                "in that way."
            )


def refuse_taken_families(plan: Plan, stored: Stored) -> None:
    """Two runs whose folders have one name get one label. A run that was only moved is not refused."""
    done = stored.shown[stored.shown["status"] == "done"]
    for family, homes in folders_under_one_label(plan.added_to(done), plan.added_to(stored.records)):
        would_hide_results = bool(plan.notices)
        if would_hide_results or all(Path(home).exists() for home in homes):
            raise InputError(
                f"The label {family} would be shared by checkpoints from {listing(homes)}. If they are two "
                "runs, give this one a family of its own. If they are one, give it a name of its own, with "
                "`stepgrid store rename` and with family."
            )


def refuse_other_models(specs: Sequence[CheckpointSpec], stored: Stored) -> None:
    """A load function or another `model_key` makes another model of the same files."""
    done = stored.shown[(stored.shown["status"] == "done") & (stored.shown["number"] >= 0)]
    for number, whole in done[["number", "version"]].drop_duplicates().itertuples(index=False):
        spec = specs[number]
        version, now = (ingredients_of(each)[0] for each in (whole, stored.versions.get(spec, "")))
        is_of_same_files = (
            bool(version) and "+model-" in version and version.split("+")[0] == now.split("+")[0]
        )
        has_other_key = is_of_same_files and version.partition("+model-")[2] != now.partition("+model-")[2]
        if (spec.loader and version and "+load-" not in version) or (spec.model_key and has_other_key):
            raise InputError(
                f"{spec.name} has stored results, which this way of loading it would hide. Give this grid a "
                "family of its own or, to replace them, give overwrite=True."
            )


def _is_same(earlier: str, now: str) -> bool:
    """A project may have been moved since."""
    (old, _, old_field), (new, _, new_field) = earlier.partition(FIELD_MARK), now.partition(FIELD_MARK)
    is_same_file = (
        Path(old).samefile(new) if Path(old).exists() else Path(old).parts[-2:] == Path(new).parts[-2:]
    )
    return is_same_file and old_field == new_field
