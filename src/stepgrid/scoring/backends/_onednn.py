"""Matrix products at a processor's full speed.

PyTorch sends float32 products on x86 to MKL, which leaves half of some AMD processors idle. oneDNN, also
built into PyTorch, uses the widest instructions on either make. Whichever is the faster here is used.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from stepgrid.scoring._softmax import Linear, pad_rows
from stepgrid.scoring.backends._autotune import rival_wins

_FEW_ROWS = 128  # As in generation. Such products are bound by memory, and have a race of their own.


def linear(weight: Tensor, bias: Tensor | None, *, is_hot: bool = True) -> Linear:
    """x -> x @ weight.T + bias. If the weight is to be applied many times, it is worth a rearranged copy."""
    if not (weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.enabled):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    for_onednn = cache(
        lambda: torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 256) if is_hot else weight
    )

    def multiply(x: Tensor) -> Tensor:
        if _onednn_is_the_faster(x.shape[:-1].numel() <= _FEW_ROWS):
            return _onednn(for_onednn(), bias, x)
        return nn.functional.linear(x, weight, bias)

    return multiply


def _onednn(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    multiply = torch.ops.mkldnn._linear_pointwise.default
    if x.ndim == 2:
        padded = pad_rows(x)
        product = multiply(padded, weight, bias, "none", [], "")
        return product if padded is x else product[: len(x)]
    return _onednn(weight, bias, x.flatten(0, -2)).unflatten(0, x.shape[:-1])


@cache
def _onednn_is_the_faster(has_few_rows: bool) -> bool:
    def race() -> tuple[Callable[[], object], Callable[[], object]]:
        heights = (24, 8192) if has_few_rows else (1024, 512)
        x, weight = (torch.ones((rows, 512), dtype=torch.float32, device="cpu") for rows in heights)
        return partial(nn.functional.linear, x, weight), partial(_onednn, weight, None, x)

    return _onednn_works() and rival_wins("products of few rows" if has_few_rows else "matrix products", race)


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
