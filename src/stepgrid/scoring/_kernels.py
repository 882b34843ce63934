"""Matrix products at the device's full speed, and at full precision.

PyTorch sends float32 products on x86 to MKL, which leaves half of some AMD processors idle. oneDNN, also
built into PyTorch, uses the widest instructions on either make. Whichever is the faster here is used.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations import sdpa_attention
from transformers.pytorch_utils import Conv1D

from stepgrid._support import PROCESS_SETTINGS_LOCK, patched, quiet
from stepgrid.scoring._measuring import rival_wins
from stepgrid.scoring._torch_state import ieee_float32

Linear = Callable[[Tensor], Tensor]


def linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """x -> x @ weight.T + bias, for a weight that will be applied many times."""
    if not _suits_onednn(weight):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    return partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 256), bias)


@contextmanager
def fast_inference(model: nn.Module, *, hot: Any = None) -> Iterator[None]:
    """Run `model` without gradients or TensorFloat-32, and leave it as it was found.

    `hot` is a layer called so often, on so few rows, that it is worth a rearranged copy.
    """
    with (
        PROCESS_SETTINGS_LOCK,
        quiet(),
        _onednn_layers(model, hot),
        ieee_float32(),
        _attention_in_linear_memory(),
        torch.inference_mode(),
    ):
        yield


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


@contextmanager
def _onednn_layers(model: nn.Module, hot: Any) -> Iterator[None]:
    swapped = []
    try:
        for layer in _plain_linear_layers(model):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            if _suits_onednn(weight):
                layer.forward = (
                    linear(weight, layer.bias) if layer is hot else partial(_onednn, weight, layer.bias)
                )
                swapped.append(layer)
        yield
    finally:
        for layer in swapped:
            del layer.forward


def _plain_linear_layers(model: nn.Module) -> list[Any]:
    return [m for m in model.modules() if type(m) in (nn.Linear, Conv1D) and "forward" not in vars(m)]


def pad_rows(x: Tensor, parts: int = 1) -> Tensor:
    """Add rows of zeros until each of `parts` equal parts has one of at most 8 heights per doubling.

    oneDNN compiles a kernel for every shape that it meets, which takes 1 ms and keeps 1 MB.
    """
    height = -(-len(x) // parts)
    step = 1 if height <= 32 else max(32, 1 << (height.bit_length() - 4))
    extra = -(-height // step) * step * parts - len(x)
    return torch.cat([x, x.new_zeros((extra, x.shape[1]))]) if extra else x


def _onednn(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    multiply = torch.ops.mkldnn._linear_pointwise.default
    if x.ndim == 2:
        product = multiply(padded := pad_rows(x), weight, bias, "none", [], "")
        return product if padded is x else product[: len(x)]
    return _onednn(weight, bias, x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def _suits_onednn(weight: Tensor) -> bool:
    usable = weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.enabled
    return bool(usable) and _onednn_is_the_faster()


@cache
def _onednn_is_the_faster() -> bool:
    def race() -> tuple[Callable[[], object], Callable[[], object]]:
        x, weight = (torch.ones((rows, 512), dtype=torch.float32, device="cpu") for rows in (1024, 512))
        return partial(nn.functional.linear, x, weight), partial(_onednn, weight, None, x)

    return _onednn_works() and rival_wins("matrix products", race)


def _onednn_works() -> bool:
    """These operators serve PyTorch's compiler and promise nothing to others, so try them first."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    weight = torch.arange(12, dtype=torch.float32, device="cpu").reshape(4, 3)
    try:
        with torch.inference_mode():
            product = _onednn(torch.ops.mkldnn._reorder_linear_weight(weight, 256), None, weight)
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(product, weight @ weight.T)
