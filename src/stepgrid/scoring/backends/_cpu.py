"""The `cpu` back end: the faster library of matrix products, a fused head, and attention over the cache."""

import ctypes
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._softmax import BITS_PER_NAT, Linear, Softmax
from stepgrid.scoring.backends._autotune import compiled
from stepgrid.scoring.backends._cpu_head import FusedSoftmax, suits_fused_head
from stepgrid.scoring.backends._onednn import linear
from stepgrid.scoring.backends._reference import Backend, as_if_half, matrix_of
from stepgrid.scoring.backends._stored_weights import StoredWeight


class CpuBackend(Backend):
    name = "cpu"

    def _forward_of(self, layer: Any, *, rounds: bool, is_hot: bool) -> Linear | None:
        weight = layer.weight
        if isinstance(weight, StoredWeight) or not weight.is_cpu or weight.dtype != torch.float32:
            return super()._forward_of(layer, rounds=rounds, is_hot=is_hot)
        if not rounds:
            return linear(matrix_of(layer), layer.bias, is_hot=is_hot)

        @cache  # It is left until the first call, since many blocks only run the head.
        def product() -> Linear:
            matrix = matrix_of(layer)
            rounded = as_if_half(matrix)
            return linear(matrix if torch.equal(matrix, rounded) else rounded, layer.bias, is_hot=False)

        return lambda x: product()(as_if_half(x))

    def softmax(self, weight: Tensor, bias: Tensor | None, limits: BatchLimits) -> Softmax:
        if isinstance(weight, StoredWeight) or not suits_fused_head(weight):
            return super().softmax(weight, bias, limits)
        return FusedSoftmax(weight, bias, is_mixed=self.is_mixed)

    def attend_in_cache(
        self, places: tuple[Tensor, ...], query: Tensor, keys: Tensor, values: Tensor, scale: float | None
    ) -> Tensor | None:
        return attend_in_cache(places, query, keys, values, scale)

    def _linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return linear(weight, bias)


def fast_inference(model: Any, *, hot: Any = None) -> AbstractContextManager[None]:
    """For a model that no runtime owns, such as a judge or one in training. See `Backend.running`."""
    return CpuBackend(torch.device("cpu")).running(model, hot=hot)


class _Step(ctypes.Structure):
    """As in the C file."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("query", "keys", "values", "key_owners")),
        *((name, ctypes.c_void_p) for name in ("slots", "columns", "owners", "attended")),
        *((name, ctypes.c_int64) for name in ("tokens", "heads", "key_heads", "width")),
        ("scale", ctypes.c_float),
    )


def attend_in_cache(
    places: tuple[Tensor, ...], query: Tensor, keys: Tensor, values: Tensor, scale: float | None
) -> Tensor | None:
    """See `Backend.attend_in_cache`."""
    _, heads, tokens, features = query.shape
    if {query.dtype, keys.dtype, values.dtype} != {torch.float32} or keys.shape[3] != features:
        return None
    kernel = compiled("_cpu_attention.c", f"-DFEATURES={features}", f"-DVALUE_FEATURES={values.shape[3]}")
    if kernel is None:
        return None
    attended = query.new_empty((1, tokens, heads, values.shape[3]))
    tensors = [tensor.contiguous() for tensor in (query.transpose(1, 2), keys, values, *places, attended)]
    scale_in_bits = BITS_PER_NAT * (features**-0.5 if scale is None else scale)
    pointers = [tensor.data_ptr() for tensor in tensors]
    step = _Step(*pointers, tokens, heads, *keys.shape[1:3], scale_in_bits)
    kernel.attend(ctypes.byref(step), torch.get_num_threads())
    return attended
