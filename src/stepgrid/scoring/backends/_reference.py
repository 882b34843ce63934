"""The `reference` back end: transformers' own modules, on torch's own kernels."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations import sdpa_attention
from transformers.pytorch_utils import Conv1D

from stepgrid._support import PROCESS_SETTINGS_LOCK, patched, quiet
from stepgrid.scoring._attention import attention, tree_mask
from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._calling import output_embeddings
from stepgrid.scoring._softmax import Linear, Softmax, in_blocks
from stepgrid.scoring._torch_state import ieee_float32
from stepgrid.scoring.backends._stored_weights import StoredWeight, replace_weights, tables_of

Step = Callable[..., tuple[Tensor, ...]]


class Backend:
    """The plain way to do each thing. The other back ends override what they do faster.

    Attributes:
        is_mixed: Whether both sides of each product with a weight are first rounded to float16.
        takes_shortcuts: Whether the scorer may pack prefix trees, and generate in its own loop.
    """

    name = "reference"
    is_guarded = False  # Whether `reference` scores a sample of all its work again. See `_confirming.py`.
    keeps_stored_precision = False
    has_tree_kernel = False
    fixes_shapes = False  # Whether generation must keep to few shapes, and never wait for the device.

    def __init__(self, device: torch.device, *, is_mixed: bool = False, takes_shortcuts: bool = True) -> None:
        self.device, self.is_mixed, self.takes_shortcuts = device, is_mixed, takes_shortcuts

    @property
    def unguarded(self) -> "Backend":
        """For work that no guard looks at, and to fall back on."""
        return Backend(self.device, is_mixed=self.is_mixed) if self.is_guarded else self

    def stage(self, stored: Any) -> Tensor:
        """Read a tensor from its file, ready for `activate`. This runs on a fetching thread."""
        return stored.read(pinned=self.device.type == "cuda")

    def activate(self, model: nn.Module, staged: Callable[[str], Tensor]) -> None:
        """Give a model another checkpoint's weights, by name. Buffers that it still has stay in place."""
        tables = tables_of(model)
        replace_weights(model, lambda name, old: self._filled(old, staged(name), is_table=name in tables))

    def _filled(self, buffer: Tensor, stored: Tensor, *, is_table: bool) -> Tensor:
        arrived = stored.to(self.device, non_blocking=self.device.type == "cuda")
        if buffer.shape != stored.shape:  # It has been emptied.
            return arrived.to(buffer.dtype).contiguous()
        buffer.detach().copy_(arrived)
        return buffer

    def hold(self, model: nn.Module) -> None:
        """Have all of a model's weights on the device, in the form that this back end works with."""
        self.widen(model)

    def widen(self, model: nn.Module) -> None:
        """Make every weight a plain tensor, which other code may use in any way."""
        if any(isinstance(weight, StoredWeight) for weight in model.parameters()):
            replace_weights(model, lambda _, old: old.widened() if isinstance(old, StoredWeight) else old)

    @contextmanager
    def running(self, model: Any, *, hot: Any = None) -> Iterator[None]:
        """Run `model` on this back end's kernels, with no gradients, and leave it as it was found.

        These blocks do not nest. `hot` is a layer that is called very often, on very few rows.
        """
        with ExitStack() as stack:
            for context in PROCESS_SETTINGS_LOCK, quiet(), ieee_float32(), _attention_in_linear_memory():
                stack.enter_context(context)
            head = output_embeddings(model)
            for layer in linear_layers(model):
                # The head is rounded only once it has been centred, which is for `softmax` to do.
                rounds = self.is_mixed and layer is not head
                if forward := self._forward_of(layer, rounds=rounds, is_hot=layer is hot):
                    vars(layer)["forward"] = forward
                    stack.callback(vars(layer).pop, "forward")
            with torch.inference_mode():
                yield

    def _forward_of(self, layer: Any, *, rounds: bool, is_hot: bool) -> Linear | None:
        """What is to run in place of a linear layer's own code, if anything."""
        if not rounds:
            return None
        return lambda x: nn.functional.linear(as_if_half(x), as_if_half(matrix_of(layer)), layer.bias)

    def softmax(self, weight: Tensor, bias: Tensor | None, limits: BatchLimits) -> Softmax:
        """The head without all of its logits."""
        keeps_blocks = not isinstance(weight, StoredWeight)
        return in_blocks(weight, bias, limits, self._head_block, keeps_blocks=keeps_blocks)

    def _head_block(self, weight: Tensor, bias: Tensor | None) -> Linear:
        if not self.is_mixed:
            return self._linear(weight, bias)
        multiply = self._linear(as_if_half(weight), bias)
        return lambda x: multiply(as_if_half(x))

    def _linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return partial(nn.functional.linear, weight=weight, bias=bias)

    def attend_in_trees(
        self, subtree_ends: Tensor, query: Tensor, keys: Tensor, values: Tensor, scale: float | None
    ) -> Tensor:
        """[row, token, head, feature], from three of [row, head, token, feature]."""
        return attention(query, keys, values, tree_mask(subtree_ends, query.dtype), scale).transpose(1, 2)

    def attend_in_cache(
        self, places: tuple[Tensor, ...], query: Tensor, keys: Tensor, values: Tensor, scale: float | None
    ) -> Tensor | None:
        """A kernel for `KVCache.read`, or None if there is none for these tensors.

        `places` are the owner of each of the cache's columns, and then each token's slot, column and owner.
        """
        return None

    def repeating(self, step: Step) -> Step:
        """For a function that is called again and again, with some sizes and then some tensors."""
        return step


class RoundingOtherwise(Backend):
    """The reference, with every product rounded differently. The gap between the two is mere rounding."""

    _FACTOR = 1.1  # No power of two.

    def _forward_of(self, layer: Any, *, rounds: bool, is_hot: bool) -> Linear:
        def forward(x: Tensor) -> Tensor:
            x, matrix = x * self._FACTOR, matrix_of(layer)
            if rounds:
                x, matrix = as_if_half(x), as_if_half(matrix)
            product = nn.functional.linear(x, matrix, None) / self._FACTOR
            return product if layer.bias is None else product + layer.bias

        return forward


def linear_layers(model: nn.Module) -> list[Any]:
    """Those that are known to be a product and a bias, and nothing more."""
    linear = (layer for layer in model.modules() if type(layer) in (nn.Linear, Conv1D))
    return [layer for layer in linear if "forward" not in vars(layer)]


def matrix_of(layer: Any) -> Tensor:
    """[output, input]."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def as_if_half(x: Tensor) -> Tensor:
    """Rounded to float16's 11 bits. Each row is scaled by a power of two first, so that none overflows."""
    _, exponents = torch.frexp(x.abs().amax(-1, keepdim=True))
    scales = (15 - exponents).clamp(max=111).to(x.dtype).exp2()
    return (x * scales).half().to(x.dtype).div_(scales)


@contextmanager
def _attention_in_linear_memory() -> Iterator[None]:
    """In float32, CUDA's only kernel for grouped queries holds every query's weight on every key.

    With the keys repeated for each group instead, the memory-efficient kernel applies.
    """
    usual = sdpa_attention.use_gqa_in_sdpa

    def leaves_keys_grouped(mask: Tensor | None, key: Tensor, *others: Any) -> bool:
        return not (key.is_cuda and key.dtype == torch.float32) and usual(mask, key, *others)

    with patched(sdpa_attention, "use_gqa_in_sdpa", leaves_keys_grouped):
        yield
