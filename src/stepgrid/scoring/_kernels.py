"""Matrix products at the device's full speed, and at full precision.

PyTorch sends float32 products on x86 to MKL, which leaves most of an AMD processor idle. oneDNN,
also built into PyTorch, does the same arithmetic with the widest instructions on either make.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Linear = Callable[[Tensor], Tensor]


def linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """x -> x @ weight.T + bias, for a weight that will be applied many times."""
    if not _suits_onednn(weight):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    return partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight, 256), bias)


@contextmanager
def fast_inference(model: nn.Module) -> Iterator[None]:
    """Run `model` without gradients or TensorFloat-32, and leave it as it was found."""
    swapped = []
    for module in model.modules():
        if isinstance(module, nn.Linear | Conv1D) and _is_plain(module):
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            if _suits_onednn(weight):
                vars(module)["forward"] = partial(_onednn, weight, module.bias)
                swapped.append(module)
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    precisions = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.inference_mode():
            yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision
        for module in swapped:
            del module.forward


def _is_plain(module: nn.Module) -> bool:
    return type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module)


def _onednn(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _suits_onednn(weight: Tensor) -> bool:
    usable = weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.enabled
    return bool(usable) and _onednn_works()


@cache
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
