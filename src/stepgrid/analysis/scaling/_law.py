"""Scaling laws: predicting a larger or longer run from smaller ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from stepgrid._support import counted, real, warn, whole_number
from stepgrid.analysis._inputs import direction, selected_in_full, share
from stepgrid.analysis.scaling._fits import (
    AccuracyLaw,
    LossLaw,
    RunPoints,
    fit_accuracy,
    fit_loss,
    points_of,
    values_of,
)
from stepgrid.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_LEAST_SIZES = 3
_SPARE_RUNS = 3  # Beyond the least that a fit takes. With fewer, resampled fits are nearly all the same.
_LARGE_MISS = 0.03  # In accuracy.
_SAME_TOKENS = 1.1  # Runs whose tokens lie within this factor say nothing of the effect of tokens.


def scaling_law(
    dataset: xr.Dataset,
    metric: str,
    *,
    task: str | None = None,
    last: int = 5,
    after: float | None = None,
    accuracy: str | None = None,
    accuracy_task: str | None = None,
    confidence: float = 0.95,
    draws: int = 200,
    random_seed: int = 0,
    **selectors: Any,
) -> "ScalingLaw":
    """Fit L = E + A / N^alpha + B / D^beta across all the selected runs, of three sizes or more.

    N is the Dataset's `params`, which counts embeddings unless you stated otherwise, and D is its `tokens`.
    If all points have the same tokens, as the ends of Pythia's runs do, their term is left out.

    Args:
        metric: A loss, such as "loss" or "gold_bpb".
        task: The loss's task, if several have that metric.
        last: Each run gives one point: the mean of this many last values, at its last count of tokens.
        after: Instead, use every checkpoint past this many tokens, such as 10e9.
        accuracy: A metric between 0 and 1 to go on to, through a sigmoid of the loss. It is then what
            `predict` gives.
        accuracy_task: Its task, if that is not the loss's.
        confidence, draws, random_seed: Of the intervals, which come from resampling whole runs.
        **selectors: Labels, such as `family="pythia"`.
    """
    dataset = selected_in_full(dataset, [metric], selectors)
    if direction(dataset, metric) > 0:
        raise InputError(
            f"{metric} is not a loss, to go by its attribute higher_is_better. Fit one, such as gold_bpb, "
            f"and give accuracy={metric!r}."
        )
    losses, accuracies = values_of(dataset, metric, task, "task"), None
    if accuracy:
        accuracies = values_of(dataset, accuracy, accuracy_task or task, "accuracy_task")["value"]
        if not accuracies.between(0, 1).all():
            raise InputError(
                f"{accuracy} does not lie between 0 and 1. If it is a percentage, divide it by 100."
            )
    elif accuracy_task:
        raise InputError("accuracy_task needs a metric too, such as accuracy='acc'.")
    after = None if after is None else real(0)("after", after)
    runs = points_of(losses, accuracies, whole_number("last", last, least=1), after)
    tokens = np.concatenate([np.empty(0), *(run.tokens for run in runs)])
    has_tokens = bool(len(tokens)) and tokens.max() > _SAME_TOKENS * tokens.min()
    form = _Form(has_tokens, has_accuracy=bool(accuracy))
    if lack := form.lack_in(runs):
        raise InputError(lack)
    if form.has_tokens and _tokens_follow_from_size(runs):
        warn(
            "In these runs the tokens follow from the parameters, so the fit cannot tell their effects "
            "apart. Predict only for runs that continue the series, or add runs of other lengths."
        )
    confidence, draws = share("confidence", confidence), whole_number("draws", draws, least=2)
    return ScalingLaw(runs, form, (metric, accuracy), confidence, draws, random_seed)


def _params_and_tokens(runs: Sequence[RunPoints]) -> tuple[np.ndarray, np.ndarray]:
    """Of every point."""
    params = np.concatenate([np.full(len(run.tokens), run.params) for run in runs])
    return params, np.concatenate([run.tokens for run in runs])


def _tokens_follow_from_size(runs: Sequence[RunPoints]) -> bool:
    """Whether they lie near one power of the parameters, as with a fixed number for each."""
    sizes, tokens = np.log(_params_and_tokens(runs))
    return bool(np.ptp(tokens - np.polyval(np.polyfit(sizes, tokens, 1), sizes)) < np.log(_SAME_TOKENS))


@dataclass(frozen=True)
class _Form:
    has_tokens: bool
    has_accuracy: bool

    @property
    def n_coefficients(self) -> int:
        return 5 if self.has_tokens else 3

    def lack_in(self, runs: Sequence[RunPoints]) -> str:
        """Why these runs cannot be fitted, if they cannot."""
        sizes = len({run.params for run in runs})
        points = len({(run.params, at) for run in runs for at in run.tokens})
        if sizes < _LEAST_SIZES:
            return (
                f"A scaling law needs models of {_LEAST_SIZES} sizes or more, and these are of {sizes}. "
                "Select or evaluate more sizes."
            )
        if points < self.n_coefficients:
            return (
                f"The law has {self.n_coefficients} coefficients, but there are only {points} points. Add "
                "runs, or use their intermediate checkpoints, as with after=10e9."
            )
        if self.has_accuracy and sum(len(run.pairs) for run in runs) < len(AccuracyLaw._fields):
            return "Too few checkpoints have both the loss and the accuracy. Evaluate both on more of them."
        return ""


@dataclass(frozen=True)
class _Fit:
    loss: LossLaw
    accuracy: AccuracyLaw | None

    @classmethod
    def of(cls, runs: Sequence[RunPoints], form: _Form, near: Self | None = None) -> Self:
        params, tokens = _params_and_tokens(runs)
        losses = np.concatenate([run.losses for run in runs])
        loss = fit_loss(params, tokens if form.has_tokens else None, losses, near.loss if near else None)
        if not form.has_accuracy:
            return cls(loss, None)
        losses, accuracies = np.concatenate([run.pairs for run in runs]).T
        return cls(loss, fit_accuracy(losses, accuracies, near.accuracy if near else None))

    def __call__(self, params: Any, tokens: Any) -> Any:
        loss = self.loss(params, tokens)
        return self.accuracy(loss) if self.accuracy else loss


@dataclass(repr=False, eq=False)
class ScalingLaw:
    """What `scaling_law` returns. Its coefficients are poorly determined, so judge it by its predictions."""

    _runs: Sequence[RunPoints]
    _form: _Form
    _metrics: tuple[str, str | None]  # The loss, and any accuracy.
    _confidence: float
    _draws: int
    _random_seed: int

    def __post_init__(self) -> None:
        self._fit = _Fit.of(self._runs, self._form)
        self._warn_if_accuracy_is_missed()

    @property
    def coefficients(self) -> dict[str, float]:
        """E, A, alpha, B and beta, and for an accuracy those of a / (1 + exp(-k (L - x0))) + b."""
        of_loss = dict(list(self._fit.loss._asdict().items())[: self._form.n_coefficients])
        return of_loss | (self._fit.accuracy._asdict() if self._fit.accuracy else {})

    @cached_property
    def held_out_error(self) -> float:
        """The mean relative error on the largest size, when fitted without it. NaN if that leaves too few."""
        largest = max(run.params for run in self._runs)
        smaller = [run for run in self._runs if run.params < largest]
        if self._form.lack_in(smaller):
            return np.nan
        fit = _Fit.of(smaller, self._form)
        held_out = [run for run in self._runs if run.params == largest]
        predicted = np.concatenate([fit(run.params, run.tokens) for run in held_out])
        actual = np.concatenate([run.accuracies if fit.accuracy else run.losses for run in held_out])
        errors = abs(predicted / actual - 1)
        return float(errors[np.isfinite(errors)].mean()) if np.isfinite(errors).any() else np.nan

    def predict(self, params: Any, tokens: Any = None) -> xr.DataArray:
        """The predicted metric, with its interval as the coordinates `ci_low` and `ci_high`.

        Each argument is a number, a list, which becomes a dimension, or a DataArray. The interval covers the
        doubt in the coefficients, and not in the law's form. It is NaN where there are too few runs.
        """
        sizes, counts = _positive("params", params), self._checked_tokens(tokens)
        predicted = self._fit(sizes, counts)
        low = high = predicted * np.nan
        if self._resampled:
            draws = xr.concat([fit(sizes, counts) for fit in self._resampled], "draw")
            tail = (1 - self._confidence) / 2
            low, high = (draws.quantile(q, "draw").drop_vars("quantile") for q in (tail, 1 - tail))
        interval = {"ci_low": low.variable, "ci_high": high.variable}
        return predicted.assign_coords(interval).rename(self._metrics[1] or self._metrics[0])

    def plot(self, *, ax: Any = None, width: float | None = None) -> "Figure":
        """Draw the points and the fit, with a second panel for an accuracy. Arguments are as in `plot`."""
        from stepgrid.analysis.scaling._plots import plot_scaling_law

        return plot_scaling_law(self._runs, self._fit.loss, self._fit.accuracy, self._metrics, ax, width)

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={value:.4g}" for name, value in self.coefficients.items())
        return (
            f"<ScalingLaw of {' to '.join(filter(None, self._metrics))} from "
            f"{counted(len(self._runs), 'run')}: {numbers}; held-out error {self.held_out_error:.1%}>"
        )

    def _warn_if_accuracy_is_missed(self) -> None:
        """The sigmoid is fitted along whole runs, so it can miss the end from which predictions go on."""
        best = min(self._runs, key=lambda run: run.losses[-1])
        actual, fitted = best.accuracies[-1], self._fit(best.params, best.tokens[-1])
        if self._fit.accuracy and abs(fitted - actual) > _LARGE_MISS:
            warn(
                f"The law gives {self._metrics[1]} {fitted:.3f} for the best run that it was fitted to, "
                f"which has {actual:.3f}. Its predictions will be off too. Plot it, or predict the loss."
            )

    def _checked_tokens(self, tokens: Any) -> xr.DataArray:
        fitted_at = self._runs[0].tokens[0]
        if tokens is None and self._form.has_tokens:
            raise InputError("This law depends on the training tokens too. Give tokens=.")
        counts = _positive("tokens", fitted_at if tokens is None else tokens)
        if not self._form.has_tokens and (abs(np.log(counts / fitted_at)) > np.log(_SAME_TOKENS)).any():
            raise InputError(
                f"Every point is at {fitted_at:.3g} tokens, so the law says nothing of other amounts. "
                "Leave tokens out, or fit it to intermediate checkpoints, as with after=10e9."
            )
        return counts

    @cached_property
    def _resampled(self) -> list[_Fit]:
        """The points of one run are correlated, so whole runs are drawn."""
        count = len(self._runs)
        least = _LEAST_SIZES if max(len(run.tokens) for run in self._runs) > 1 else self._form.n_coefficients
        if count < least + _SPARE_RUNS:
            warn(
                f"An interval takes {least + _SPARE_RUNS} runs or more, and there are {count}, so it is NaN."
            )
            return []
        generator, fits = np.random.default_rng(self._random_seed), list[_Fit]()
        while len(fits) < self._draws:
            drawn = [self._runs[at] for at in generator.integers(count, size=count)]
            if not self._form.lack_in(drawn):
                fits.append(_Fit.of(drawn, self._form, near=self._fit))
        return fits


def _positive(name: str, value: Any) -> xr.DataArray:
    if not isinstance(value, xr.DataArray):
        numbers = np.vectorize(lambda number: real(1)(name, number), otypes=[float])(value)
        if numbers.ndim > 1:
            raise InputError(f"{name} must be a number, a list or a DataArray.")
        value = xr.DataArray(numbers, {name: numbers}, [name] * numbers.ndim)
    return value.astype(float)
