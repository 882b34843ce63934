"""Attention over the cache of generation, as a compiled kernel. torch's own needs padding and a mask."""

import ctypes

import torch
from torch import Tensor

from stepgrid.scoring._softmax import BITS_PER_NAT
from stepgrid.scoring.backends._compiling import compiled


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
    tensors = [own.contiguous() for own in (query.transpose(1, 2), keys, values, *places, attended)]
    scale_in_bits = BITS_PER_NAT * (features**-0.5 if scale is None else scale)
    step = _Step(*(own.data_ptr() for own in tensors), tokens, heads, *keys.shape[1:3], scale_in_bits)
    kernel.attend(ctypes.byref(step), torch.get_num_threads())
    return attended
