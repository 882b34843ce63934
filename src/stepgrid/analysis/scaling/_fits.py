"""The two curves of a scaling law, and the points that they are fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing
from stepgrid.analysis._inputs import check_metric
from stepgrid.errors import InputError
from stepgrid.labels import match_labels, run_name
from stepgrid.results import RUN, group_members

_HUBER_DELTA = 1e-3
_TOLERANCES: Any = {"ftol": 1e-14, "xtol": 1e-12, "gtol": 1e-14}
_EARLY_SHARE, _SMOOTHING = 0.1, 5  # The rows that the OLMo ladder drops, and how many it averages.


class LossLaw(NamedTuple):
    """L = E + A / N^alpha + B / D^beta, for N parameters and D tokens."""

    E: float
    A: float
    alpha: float
    B: float = 0.0
    beta: float = 0.0

    def __call__(self, params: Any, tokens: Any) -> Any:
        return self.E + self.A / params**self.alpha + self.B / tokens**self.beta


class AccuracyLaw(NamedTuple):
    """acc = a / (1 + exp(-k (L - x0))) + b, for the loss L."""

    a: float
    b: float
    k: float
    x0: float

    def __call__(self, loss: Any) -> Any:
        return self.a * (1 + np.tanh(self.k * (loss - self.x0) / 2)) / 2 + self.b


def fit_loss(
    params: np.ndarray, tokens: np.ndarray | None, losses: np.ndarray, near: LossLaw | None = None
) -> LossLaw:
    """Minimise the Huber loss of the logs. One start often ends in a poor optimum, so there are several.

    Args:
        tokens: None leaves their term out.
        near: A law that was fitted to similar points, and is then the only start.
    """
    from scipy.optimize import minimize

    logs = np.log([params] if tokens is None else [params, tokens])  # [term, point]
    # Each term is fitted as its log at the middle of the data, which hardly depends on its exponent.
    middles = logs.mean(1)
    offsets, target = logs - middles[:, None], np.log(losses)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        terms = np.exp(np.minimum(x[1::2, None] - x[2::2, None] * offsets, 50))
        predicted = x[0] + terms.sum(0) + 1e-300
        errors = (np.log(predicted) - target) / _HUBER_DELTA
        slopes = np.clip(errors, -1, 1)
        by_point = slopes / predicted / _HUBER_DELTA
        gradient = np.stack([terms @ by_point, -(terms * offsets) @ by_point], 1).ravel()
        return float((slopes * (errors - slopes / 2)).sum()), np.append(by_point.sum(), gradient)

    def start(floor: float, exponents: Sequence[float]) -> np.ndarray:
        level = np.log((np.median(losses) - floor) / len(logs))
        return np.append(floor, [(level, exponent) for exponent in exponents])

    if near:
        pairs = zip(near[1::2], near[2::2], middles, strict=False)
        starts = [np.append(near.E, [(np.log(max(c, 1e-300)) - e * middle, e) for c, e, middle in pairs])]
    else:
        choices = product((0, 0.5, 0.9), product((0.15, 0.6), repeat=len(logs)))
        starts = [start(share * losses.min(), exponents) for share, exponents in choices]
    bounds = [(0, None), *[(-50, 50), (0, 5)] * len(logs)]
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 5000}
    fits = (
        minimize(objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options) for x in starts
    )
    best = min(fits, key=lambda fit: fit.fun).x
    coefficients = np.exp(best[1::2] + best[2::2] * middles)
    return LossLaw(*np.append(best[0], np.stack([coefficients, best[2::2]], 1)).tolist())


def fit_accuracy(losses: np.ndarray, accuracies: np.ndarray, near: AccuracyLaw | None = None) -> AccuracyLaw:
    """By least squares, with one more point: no loss is perfect accuracy."""
    from scipy.optimize import least_squares

    x, y = np.append(losses, 0), np.append(accuracies, 1)
    middle, floor = float(np.median(losses)), float(np.clip(accuracies.min(), 0.01, 0.99))
    guesses = [(floor - 1, 1, k / middle, share * middle) for k, share in product((3, 10), (0.5, 1))]
    starts = [near] if near else guesses
    bounds = [-1, 0, 0, 0], [0, 1, np.inf, np.inf]
    fits = (
        least_squares(lambda law: AccuracyLaw(*law)(x) - y, at, bounds=bounds, **_TOLERANCES) for at in starts
    )
    return AccuracyLaw(*min(fits, key=lambda fit: fit.cost).x.tolist())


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
    tasks = [name for name in tasks if name not in group_members(dataset)] or tasks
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
