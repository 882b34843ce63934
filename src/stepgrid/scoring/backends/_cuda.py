"""The `cuda` back end: float32's accuracy from tensor cores. The reference checks a sample of its work."""

from typing import Any

import torch
from torch import Tensor, nn

from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._softmax import Linear, Softmax
from stepgrid.scoring.backends._cuda_attention import attend_in_trees
from stepgrid.scoring.backends._cuda_graphs import Graphs
from stepgrid.scoring.backends._cuda_head import SplitSoftmax
from stepgrid.scoring.backends._cuda_products import halves_of_weight, multiply, split
from stepgrid.scoring.backends._reference import Backend, Step
from stepgrid.scoring.backends._stored_weights import StoredWeight, replace_weights, tables_of


class CudaBackend(Backend):
    name = "cuda"
    is_guarded = has_tree_kernel = fixes_shapes = True

    def __init__(self, device: torch.device, *, is_mixed: bool, splits: bool) -> None:
        """A model in half precision needs no splitting, and keeps its own products."""
        super().__init__(device, is_mixed=is_mixed)
        self.keeps_stored_precision = self._splits = splits

    def hold(self, model: nn.Module) -> None:
        if not self._splits:
            return super().hold(model)
        tables = tables_of(model)

        def held(name: str, weight: Tensor) -> Tensor:
            return self._narrowed(weight) if name in tables or isinstance(weight, StoredWeight) else weight

        return replace_weights(model, held)

    def _narrowed(self, weight: Tensor) -> Tensor:
        """In half precision, if that loses nothing. Many float32 files hold only such values."""
        values = weight.as_stored() if isinstance(weight, StoredWeight) else weight.detach()
        if values.dtype.itemsize == 2:
            return StoredWeight(values, weight.dtype, self.device)
        for dtype in torch.float16, torch.bfloat16:
            if torch.equal(narrow := values.to(dtype), values):
                return StoredWeight(narrow, weight.dtype, self.device)
        return values.to(weight.dtype)

    def _filled(self, buffer: Tensor, stored: Tensor, *, is_table: bool) -> Tensor:
        if isinstance(buffer, StoredWeight) and buffer.source.dtype == stored.dtype:
            buffer.source.copy_(stored, non_blocking=True)
            return buffer
        if not (is_table and self._splits):
            return super()._filled(buffer, stored, is_table=is_table)
        arrived = stored.to(self.device, non_blocking=True)
        new = self._narrowed(StoredWeight(arrived, buffer.dtype, self.device))
        old_values, new_values = _as_stored(buffer), _as_stored(new)
        if (old_values.shape, old_values.dtype) != (new_values.shape, new_values.dtype):
            return new
        old_values.copy_(new_values)
        return buffer

    def _forward_of(self, layer: Any, *, rounds: bool, is_hot: bool) -> Linear | None:
        if not self._splits or layer.weight.dtype != torch.float32:
            return None

        def forward(x: Tensor) -> Tensor:
            stored = _as_stored(layer.weight)
            weight = halves_of_weight(stored if type(layer) is nn.Linear else stored.T, with_low=not rounds)
            product = multiply(split(x.flatten(0, -2), with_low=not rounds), weight, layer.bias)
            return product.unflatten(0, x.shape[:-1])

        return forward

    def softmax(self, weight: Tensor, bias: Tensor | None, limits: BatchLimits) -> Softmax:
        if isinstance(weight, StoredWeight) and weight.is_in_file:  # There may be no room for a whole copy.
            return super().softmax(weight, bias, limits)
        return SplitSoftmax(_as_stored(weight), bias, with_low=self._splits and not self.is_mixed)

    def attend_in_trees(
        self, subtree_ends: Tensor, query: Tensor, keys: Tensor, values: Tensor, scale: float | None
    ) -> Tensor:
        return attend_in_trees(subtree_ends, query, keys, values, scale)

    def repeating(self, step: Step) -> Step:
        return Graphs(step) if self.device.type == "cuda" else step  # Triton's interpreter runs on a CPU.


def _as_stored(weight: Tensor) -> Tensor:
    return weight.as_stored() if isinstance(weight, StoredWeight) else weight.detach()
