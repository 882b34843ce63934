"""Warnings about numbers that were computed rightly, but may not mean what they seem to."""

import json

import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.results._identical_weights import sharing_weights
from stepgrid.results._names import CHECKPOINT, IMPORTED, METRIC, RUN, checkpoint_name
from stepgrid.suites import is_a_shared_start

HIGH_TIE_RATE = 0.1


def warn_about_suspect_cells(cells: pd.DataFrame) -> None:
    _warn_about_identical_weights(cells)
    _warn_about_ties(cells)


def warn_about_mixed_cells(cells: pd.DataFrame) -> None:
    """A store can gather cells from many calls, which need not agree with one another."""
    done = cells[cells["status"] == "done"]
    _warn_about_mixed_definitions(done)
    _warn_about_mixed_weights(done)
    _warn_about_mixed_references(done)


def _warn_about_identical_weights(cells: pd.DataFrame) -> None:
    scored = cells[cells["weights"] != ""].drop_duplicates(CHECKPOINT, keep="last")
    at_step_0 = set(scored.loc[scored["step"] == 0, RUN].itertuples(index=False, name=None))
    suspects = [
        rows
        for rows in sharing_weights(scored)
        if not is_a_shared_start(list(rows[CHECKPOINT].itertuples(index=False, name=None)), at_step_0)
    ]
    if suspects:
        groups = (" = ".join(map(checkpoint_name, rows.head(4).itertuples())) for rows in suspects)
        warn(
            f"Different checkpoints have an identical weight file, so some may be mislabelled: "
            f"{listing(groups, 3)}. See ds['same_weights_as'], or run `stepgrid audit`."
        )


def _warn_about_ties(cells: pd.DataFrame) -> None:
    if f"{METRIC}tie_rate" in cells and len(tied := cells[cells[f"{METRIC}tie_rate"] >= HIGH_TIE_RATE]):
        warn(
            f"In {counted(len(tied), 'cell')} of {listing(tied['task'].unique(), 3)}, the best "
            f"choices tie on {HIGH_TIE_RATE:.0%} or more of the items. lm-eval's tasks give a "
            "tie to the first choice, which can inflate accuracy. See ds['tie_rate']."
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


def _warn_about_mixed_references(done: pd.DataFrame) -> None:
    """Only under reference="previous" should the steps of a run have different references."""
    references = done[done["reference"] != ""].drop_duplicates([*RUN, "task", "reference"])
    repeated = references[references.duplicated([*RUN, "task"])].drop_duplicates("task")
    tasks = [
        row.task
        for row in repeated.itertuples()
        if json.loads(row.about)["settings"].get("reference") != "previous"
    ]
    if tasks:
        warn(
            f"The cells of {listing(tasks, 3)} were compared with different references along one run: the "
            "grid or the reference's weights differed between calls. Evaluate the whole run in one call."
        )
