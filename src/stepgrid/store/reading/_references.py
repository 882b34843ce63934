"""Keeping apart the cells of a curve that were compared with unlike references.

What "previous", "first" and "last" mean depends on a sweep's grid, and a store can gather many grids.
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.errors import InputError
from stepgrid.labels import match_labels
from stepgrid.results import CELL, RUN, reference_steps
from stepgrid.store._current_records import as_pending

_SAME_BUT_FOR_REFERENCE = [*CELL, "key", "version", "rules", "reads", "abandoned"]


def with_like_references(cells: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """A cell that does not fit its curve gives way to a record of it that does, or else is pending.

    The column `is_unlike` marks those that are pending for that reason.
    """
    cells = cells.assign(is_unlike=False)
    compared = cells[reference_steps(cells).notna()]
    if compared.empty:
        return cells
    results = _all_results_of(compared, records)
    curves = cells[cells["task"].isin(compared["task"].unique())]
    steps_by_curve = curves.groupby([*RUN, "task", "variant"], observed=True)["step"].unique()
    fitting = pd.concat(
        of_curve[_fits(of_curve, np.sort(steps_by_curve[curve]))]
        for curve, of_curve in results.groupby([*RUN, "task", "variant"], observed=True)
    ).drop_duplicates("cell", keep="last")

    unlike = compared.drop(fitting["cell"]).assign(is_unlike=True)
    shown = [cells.drop(compared.index), records.loc[fitting.index].assign(is_unlike=False), unlike]
    cells = pd.concat(shown).sort_index()
    return as_pending(cells, cells["is_unlike"])


def compared_with(steps: Any, cells: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """The cells' results whose reference was one of the selected steps."""
    results = _all_results_of(cells[reference_steps(cells).notna()], records)
    if results.empty:
        raise InputError("reference_step selects nothing, since no stored task has a reference.")
    present = sorted(results["reference_step"].astype(int).unique().tolist())
    chosen = results[results["reference_step"].isin(match_labels("step", steps, present))]
    return records.loc[chosen.drop_duplicates("cell", keep="last").index].assign(is_unlike=False)


def warn_about_unlike_references(cells: pd.DataFrame) -> None:
    if len(unlike := cells[cells["is_unlike"]]):
        warn(
            f"{counted(len(unlike), 'cell')} of {listing(unlike['task'].unique(), 3)} had another reference "
            "than the rest of the curve has, since the grid or its weights differed between calls. Such a "
            "cell is shown as pending. Evaluate the whole run in one call, or select with reference_step."
        )


def _all_results_of(cells: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """Whatever they were compared with, oldest first. `cell` is the index of the one that stands."""
    results = records.assign(reference_step=reference_steps(records)).dropna(subset="reference_step")
    standing = cells[_SAME_BUT_FOR_REFERENCE].reset_index(names="cell")
    joined = results.reset_index(names="record").merge(standing, on=_SAME_BUT_FOR_REFERENCE)
    return joined.set_index("record").rename_axis(None).sort_values(["order", "time"], kind="stable")


def _fits(results: pd.DataFrame, steps: np.ndarray) -> pd.Series:
    """For each result of one curve, which has cells at these steps."""
    asked = json.loads(results["about"].iloc[-1])["settings"].get("reference")
    if asked == "previous":
        after_reference = np.searchsorted(steps, results["reference_step"], side="right")
        return pd.Series(steps[after_reference] == results["step"], results.index)
    candidates = results[results.index == results["cell"]]
    if asked in ("first", "last"):
        end = candidates["reference_step"].agg("min" if asked == "first" else "max")
        candidates = candidates[candidates["reference_step"] == end]
    return results["reference"] == candidates["reference"].iloc[-1]
