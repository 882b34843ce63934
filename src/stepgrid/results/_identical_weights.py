"""Checkpoints that share a weight file, and so may be mislabelled."""

from collections import defaultdict

import pandas as pd

from stepgrid._support import step_id
from stepgrid.results._names import CHECKPOINT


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
