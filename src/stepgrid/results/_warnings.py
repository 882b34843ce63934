"""Warnings about numbers that were computed rightly, but may not mean what they seem to."""

from collections import defaultdict

import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.labels import step_id
from stepgrid.results._names import CHECKPOINT, RUN, checkpoint_name
from stepgrid.results._records import metric_values
from stepgrid.suites import is_a_shared_start

HIGH_TIE_RATE = 0.1


def warn_about_suspect_cells(cells: pd.DataFrame) -> None:
    _warn_about_identical_weights(cells)
    _warn_about_ties(cells)


def _warn_about_identical_weights(cells: pd.DataFrame) -> None:
    scored = cells.loc[cells["weights"] != "", [*CHECKPOINT, "weights"]].drop_duplicates(
        CHECKPOINT, keep="last"
    )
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
    rates = metric_values(cells, ["tie_rate"]).get("tie_rate")
    if rates and len(tied := cells[["task"]].iloc[rates.rows[rates.values >= HIGH_TIE_RATE]]):
        warn(
            f"In {counted(len(tied), 'cell')} of {listing(tied['task'].unique(), 3)}, the best "
            f"choices tie on {HIGH_TIE_RATE:.0%} or more of the items. lm-eval's tasks give a "
            "tie to the first choice, which can inflate accuracy. See ds['tie_rate']."
        )


def sharing_weights(checkpoints: pd.DataFrame) -> list[pd.DataFrame]:
    """Each set of these rows that has a weight file in common, earliest first."""
    holders = defaultdict(list)
    for row, hashes in enumerate(checkpoints["weights"]):
        for file_hash in set(hashes.split()):
            holders[file_hash].append(row)
    groups = dict.fromkeys(tuple(rows) for rows in holders.values() if len(rows) > 1)
    return [checkpoints.iloc[list(rows)].sort_values(["step", "seed"]) for rows in groups]


def twin_names(checkpoints: pd.DataFrame) -> pd.Series:
    """For each checkpoint that shares a weight file, the name of the earliest other that has it."""
    twins: dict[int, str] = {}
    for rows in sharing_weights(checkpoints):
        first, second = (step_id(*labels) for labels in rows[CHECKPOINT].head(2).itertuples(index=False))
        twins |= dict.fromkeys(rows.index, first) | {rows.index[0]: second}
    return pd.Series(twins.values(), index=pd.Index(twins, dtype=int), dtype=object)
