"""Transforms that round a model's weights, or add noise to them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from stepgrid._support import listing, real, whole, whole_number
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import InputError
from stepgrid.measures import LoadedCheckpoint
from stepgrid.transforms._transform import Transform, one_or_several, require_plain_weights

if TYPE_CHECKING:
    from torch import Tensor

_MOST_BITS = 24  # float32 has no more.


@dataclass(frozen=True)
class Quantize(Transform):
    """Rounds the linear weights of the model's layers to the nearest of 2 ** bits - 1 levels.

    The levels are evenly spaced around 0, up to the largest magnitude in each output's row. Embeddings, the
    output head, norms and biases stay as they are.

    Attributes:
        bits: A list gives a family for each value.
        group_size: If given, each run of this many weights in a row has levels of its own.
    """

    bits: Any
    group_size: int | None = None
    version = 1

    def __post_init__(self) -> None:
        self._set(bits=one_or_several("bits", self.bits, _checked_bits))
        if self.group_size is not None:
            self._set(group_size=whole_number("group_size", self.group_size, least=1))

    def variants(self) -> list[Self]:
        return self._one_for_each("bits")

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        return {"bits": self.bits, **({"group_size": self.group_size} if self.group_size else {})}

    def check(self, config: Any) -> None:
        require_plain_weights(config)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        for matrix in _matrices_in_layers(checkpoint.model):
            for group in matrix.split(self.group_size or matrix.shape[1], dim=1):
                group.copy_(self._rounded(group))
        yield

    def _rounded(self, rows: "Tensor") -> "Tensor":
        exact = rows.float() if rows.element_size() < 4 else rows
        spacing = exact.abs().amax(1, keepdim=True) / (2 ** (self.bits - 1) - 1)
        return (exact / spacing.masked_fill(spacing == 0, 1)).round() * spacing


@dataclass(frozen=True)
class Noise(Transform):
    """Adds Gaussian noise to every parameter. Each checkpoint gets the same draws, on any device.

    Attributes:
        scale: Its standard deviation, in units of each tensor's root mean square. A list gives a family for
            each value.
        seed: Likewise, one or a list.
    """

    scale: Any
    seed: Any = 0
    version = 1

    def __post_init__(self) -> None:
        self._set(
            scale=one_or_several("scale", self.scale, real(0)),
            seed=one_or_several("seed", self.seed, whole(0)),
        )

    def variants(self) -> list[Self]:
        return [each for of_scale in self._one_for_each("scale") for each in of_scale._one_for_each("seed")]

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        return {"noise": self.scale, "noise_seed": self.seed}

    def check(self, config: Any) -> None:
        require_plain_weights(config)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        import torch

        generator = torch.Generator().manual_seed(self.seed)
        for weight in checkpoint.model.parameters():
            draws = torch.randn(weight.shape, generator=generator).to(weight.device)
            weight.data.add_(self.scale * weight.data.float().square().mean().sqrt() * draws)
        yield


def _checked_bits(name: str, value: Any) -> int:
    if (bits := whole_number(name, value, least=2)) > _MOST_BITS:
        raise InputError(f"{name} can be at most {_MOST_BITS}, not {value!r}.")
    return bits


def _matrices_in_layers(model: Any) -> list["Tensor"]:
    """Each is [output, input], and comes once even if layers share it."""
    from torch import nn
    from transformers.pytorch_utils import Conv1D

    lists = (module for module in model.modules() if isinstance(module, nn.ModuleList | nn.Sequential))
    layers = [layer for each in lists for layer in each if any(True for _ in layer.children())]
    matrices = {}
    for module in (module for layer in layers for module in layer.modules()):
        if isinstance(module, nn.Linear | Conv1D):
            matrix = module.weight.data
            matrices[id(module.weight)] = matrix.T if isinstance(module, Conv1D) else matrix
        elif not isinstance(module, nn.Conv1d):
            _refuse_stacked_matrices(module)
    if not matrices:
        raise InputError(
            "This model has no list of layers with linear weights, so there is nothing to quantize."
        )
    return list(matrices.values())


def _refuse_stacked_matrices(module: Any) -> None:
    weights = module.named_parameters(recurse=False)
    if stacked := [name for name, weight in weights if weight.ndim == 3 and min(weight.shape) > 1]:
        raise InputError(
            f"{type(module).__name__} holds several matrices in each of {listing(stacked)}, and does not say "
            "which way they face. Quantize this model with a function of your own."
        )
