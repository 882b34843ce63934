"""Matrix products at a processor's full speed.

PyTorch sends float32 products on x86 to MKL, which leaves half of some AMD processors idle. oneDNN, also
built into PyTorch, uses the widest instructions on either make. Whichever is the faster here is used.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from stepgrid.scoring._softmax import Linear, pad_rows
from stepgrid.scoring.backends._measuring import rival_wins


def linear(weight: Tensor, bias: Tensor | None, *, is_hot: bool = True) -> Linear:
    """x -> x @ weight.T + bias. If the weight is to be applied many times, it is worth a rearranged copy."""
    if not _suits_onednn(weight):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    if is_hot:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 256)
    return partial(_onednn, weight, bias)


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
