"""The points that a scaling law is fitted to, a few from each run."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing, match_labels, run_name
from stepgrid.analysis._inputs import check_metric
from stepgrid.errors import InputError
from stepgrid.results import RUN, group_members

_EARLY_SHARE, _SMOOTHING = 0.1, 5  # The rows that the OLMo ladder drops, and how many it averages.


@dataclass(frozen=True)
class RunPoints:
    params: float
    tokens: np.ndarray
    losses: np.ndarray
    accuracies: np.ndarray  # At the same points. NaN if none was asked for.
    pairs: np.ndarray  # [point, 2]: loss and accuracy along the whole run, smoothed.


def values_of(dataset: xr.Dataset, metric: str, task: str | None, argument: str) -> pd.DataFrame:
    """A row for each checkpoint that has a value, by its labels. The Dataset has all five dimensions."""
    check_metric(dataset, metric)
    values = dataset[metric]
    if task is not None:
        values = values.sel(task=match_labels("task", task, values["task"].values.tolist()))
    tasks = values["task"].values[values.notnull().any([*RUN, "step"]).values].tolist()
    tasks = [own for own in tasks if own not in group_members(dataset)] or tasks
    if len(tasks) != 1:
        raise InputError(
            f"A scaling law is of one task, and {listing(tasks) or 'none'} has {metric}. Give {argument}=."
        )
    frame = values.sel(task=tasks[0]).to_dataframe("value").dropna(subset="value")
    return frame.reindex(columns=["value", "params", "tokens"])


def points_of(
    losses: pd.DataFrame, accuracies: pd.Series | None, last: int, after: float | None
) -> list[RunPoints]:
    frame = losses.assign(accuracy=np.nan if accuracies is None else accuracies)
    runs = []
    for labels, run in frame.groupby(RUN, sort=False):
        name = run_name(*labels)
        if run[["params", "tokens"]].isna().any(axis=None):
            raise InputError(
                f"The parameters or tokens of {name} are not all known. Evaluate it again with params= and "
                "tokens_per_step=, which computes nothing, or give a table columns `params` and `tokens`."
            )
        used = _ending(run, last, name) if after is None else run[run["tokens"] > after]
        if not (np.isfinite(used["value"]) & (used["value"] > 0)).all():
            raise InputError(f"{name} has a loss that is infinite or not above 0. Leave that run out.")
        if len(used):
            tokens, loss, accuracy = used[["tokens", "value", "accuracy"]].to_numpy(float).T
            runs.append(RunPoints(run["params"].iloc[0], tokens, loss, accuracy, _smoothed_pairs(run)))
    return runs


def _ending(run: pd.DataFrame, last: int, name: str) -> pd.DataFrame:
    """The mean of the last values, at the last count of tokens."""
    tail = run.tail(last)
    if tail["tokens"].iloc[0] < tail["tokens"].iloc[-1] / 2:
        raise InputError(
            f"The last {len(tail)} checkpoints of {name} reach back into the first half of its training, so "
            "their mean is not its final loss. Give last=1, or evaluate more of its late checkpoints."
        )
    # An accuracy over fewer checkpoints than the loss would not be of the same point.
    return tail.mean(skipna=False).to_frame().T.assign(tokens=tail["tokens"].iloc[-1])


def _smoothed_pairs(run: pd.DataFrame) -> np.ndarray:
    pairs = run[["value", "accuracy"]].dropna()
    late = pairs.iloc[math.ceil(_EARLY_SHARE * len(pairs)) :]
    return late.rolling(_SMOOTHING, min_periods=1).mean().to_numpy()
