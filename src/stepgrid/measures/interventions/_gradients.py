"""The first and second derivatives of a text's loss with respect to the weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.internals import TextMeasure
from stepgrid.scoring import Request

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_TOKENS_AT_ONCE = 1024  # A second derivative holds several times as much for each as a forward pass does.
_MOST_PRODUCTS, _TOLERANCE = 300, 1e-3


class _OfLoss(TextMeasure):
    def _describe_as(self, label: str) -> Description:
        return replace(self._description(label, {}, kinds=["causal", "prefix"]), reads=())

    def _windows(self, checkpoint: LoadedCheckpoint) -> list[Request]:
        key = "windows", checkpoint.max_length
        return checkpoint.per_tokenizer(key, lambda: checkpoint.windows(self.prepared, window=self._length))


class Gradients(_OfLoss):
    """The gradient of `TextLoss`'s loss, under the label "gradients".

    The Dataset has its L2 norm, `grad_norm`, which `open_arrays` has for each `layer` too. With two windows
    or more, it has `noise_scale`: the variance of a window's gradient, summed over the weights, divided by
    `grad_norm` squared. It is in windows, and cannot be much above their number. `noise_scale_corrected`
    takes the noise out of `grad_norm` first, and is NaN if nothing is left.

    Args:
        text, field, sequence_length, encoding: As in `TextLoss`.
    """

    version = 1

    def describe(self) -> Description:
        return self._describe_as("gradients")

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        import torch

        windows = self._windows(checkpoint)
        n_tokens = sum(len(window.continuation) for window in windows)
        with _differentiable(checkpoint) as weights:
            means = {name: torch.zeros_like(weight, dtype=_exact(weight)) for name, weight in weights.items()}
            mean_square = 0.0
            for window in windows:
                checkpoint.check_cancelled()
                [logprobs] = checkpoint.score_with_gradients([window])
                gradients = torch.autograd.grad(
                    -logprobs.mean(), list(weights.values()), materialize_grads=True
                )
                share = len(logprobs) / n_tokens
                mean_square += share * _dot(gradients, gradients)
                for mean, gradient in zip(means.values(), gradients, strict=True):
                    mean.add_(gradient, alpha=share)

        squares = {name: _dot([mean], [mean]) for name, mean in means.items()}
        signal, count = sum(squares.values()), len(windows)
        metrics = {"grad_norm": math.sqrt(signal)}
        if count > 1 and signal:
            variance = max(0, mean_square - signal) * count / (count - 1)
            true_signal = signal - variance / count
            metrics["noise_scale"] = variance / signal
            metrics["noise_scale_corrected"] = variance / true_signal if true_signal > 0 else math.nan
        by_layer = [
            math.sqrt(sum(square for name, square in squares.items() if name.startswith(f"{layer}.")))
            for layer in checkpoint.places.layers
        ]
        return Result(metrics, arrays={"grad_norm": xr.DataArray(by_layer, {"layer": range(len(by_layer))})})


class Sharpness(_OfLoss):
    """`sharpness`, the largest eigenvalue of the Hessian of `TextLoss`'s loss, under the label "sharpness".

    It is found by the Lanczos method, each step of which costs about ten forward passes over the text.

    Args:
        text, field, sequence_length, encoding: As in `TextLoss`.
    """

    version = 1

    def describe(self) -> Description:
        return self._describe_as("sharpness")

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        import torch

        windows = self._windows(checkpoint)
        n_tokens = sum(len(window.continuation) for window in windows)
        size = max(
            1, _TOKENS_AT_ONCE // max(len(window.context) + len(window.continuation) for window in windows)
        )

        with _differentiable(checkpoint) as by_name:
            weights = list(by_name.values())

            def times_hessian(vector: Sequence["Tensor"]) -> list["Tensor"]:
                product = [torch.zeros_like(part) for part in vector]
                for start in range(0, len(windows), size):
                    checkpoint.check_cancelled()
                    logprobs = checkpoint.score_with_gradients(windows[start : start + size], twice=True)
                    loss = -torch.cat(logprobs).sum() / n_tokens
                    gradients = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
                    slope = torch.stack(
                        [(g * part).sum() for g, part in zip(gradients, vector, strict=True)]
                    ).sum()
                    for total, part in zip(
                        product, torch.autograd.grad(slope, weights, materialize_grads=True), strict=True
                    ):
                        total.add_(part)
                return product

            generator = torch.Generator().manual_seed(0)
            start = [torch.randn(w.shape, generator=generator).to(w.device, _exact(w)) for w in weights]
            return Result({"sharpness": _largest_eigenvalue(times_hessian, start)})


def _largest_eigenvalue(
    multiply: Callable[[Sequence["Tensor"]], list["Tensor"]], vector: list["Tensor"]
) -> float:
    """Lanczos's method. Lost orthogonality does not move the largest, so only three vectors are held."""
    from scipy.linalg import eigh_tridiagonal

    diagonal: list[float] = []
    beside: list[float] = []
    previous, length = vector, math.sqrt(_dot(vector, vector))
    for _ in range(_MOST_PRODUCTS):
        vector = [part.div_(length) for part in vector]
        product = multiply(vector)
        diagonal.append(_dot(product, vector))
        for part, current, earlier in zip(product, vector, previous, strict=True):
            part.sub_(current, alpha=diagonal[-1]).sub_(earlier, alpha=beside[-1] if beside else 0)
        length = math.sqrt(_dot(product, product))
        values, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside))
        residual = length * abs(vectors[-1, -1])
        if residual <= _TOLERANCE * abs(values[-1]):
            return values[-1]
        beside.append(length)
        previous, vector = vector, product
    raise RunError(
        f"The sharpness did not settle in {_MOST_PRODUCTS} steps. In half precision, use dtype='float32'."
    )


@contextmanager
def _differentiable(checkpoint: LoadedCheckpoint) -> Iterator[dict[str, "Tensor"]]:
    """The parameters, by name. Some ways of loading leave them frozen."""
    import torch

    weights = {name: w for name, w in checkpoint.model.named_parameters() if w.is_floating_point()}
    frozen = [weight.requires_grad_() for weight in weights.values() if not weight.requires_grad]
    try:
        with torch.enable_grad():
            yield weights
    finally:
        for weight in frozen:
            weight.requires_grad_(False)


def _exact(weight: "Tensor") -> "torch.dtype":
    import torch

    return torch.promote_types(weight.dtype, torch.float32)


def _dot(ones: Sequence["Tensor"], others: Sequence["Tensor"]) -> float:
    total = float(
        sum((one.to(_exact(one)) * other).sum().double() for one, other in zip(ones, others, strict=True))
    )
    if not math.isfinite(total):
        raise RunError(
            "The gradient is NaN or infinite. The weights have diverged, or it overflows in half precision."
        )
    return total
