"""Attention that stepgrid computes itself, in place of a model's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from stepgrid.scoring._calling import additive_mask

# From queries, keys and values of [row, head, token, feature], and a scale, to [row, token, head, feature].
Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]

_NAME = "stepgrid"
_CHANGE_ATTENTION = ("softcap", "s_aux", "position_bias")


@contextmanager
def attending_with(model: Any, attend: Attend) -> Iterator[None]:
    """Within the block, the model makes no mask. The caller holds the lock on the process's settings."""

    def forward(
        _: Any, query: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, None]:
        if attention_mask is not None or any(options.get(name) is not None for name in _CHANGE_ATTENTION):
            raise NotImplementedError("This model's attention is not the plain kind.")
        return attend(query, keys, values, options.get("scaling")).contiguous(), None

    usual = model.config._attn_implementation
    ALL_ATTENTION_FUNCTIONS[_NAME], model.config._attn_implementation = forward, _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = usual
        del ALL_ATTENTION_FUNCTIONS[_NAME]


def attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """[row, head, token, feature]. With no mask it is causal.

    Grouped queries are brought to a form that every device has a kernel in linear memory for.
    """
    rows, heads, size, _ = query.shape
    is_causal, group = mask is None and size > 1, heads // keys.shape[1]
    if group > 1 and is_causal:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    elif group > 1:  # A group's heads become further queries on its keys.
        query = query.reshape(rows, keys.shape[1], group * size, -1)
        mask = None if mask is None else mask.repeat(1, 1, group, 1)
    attended = scaled_dot_product_attention(query, keys, values, mask, is_causal=is_causal, scale=scale)
    return attended.reshape(rows, heads, size, -1) if group > 1 else attended


def tree_mask(subtree_ends: Tensor, dtype: torch.dtype) -> Tensor:
    """[row, 1, query, key]. A query sees the keys in whose subtree it lies. See `plan/_packing.py`."""
    columns = torch.arange(subtree_ends.shape[1], device=subtree_ends.device)
    queries = columns[:, None]
    return additive_mask((columns <= queries) & (queries < subtree_ends[:, None, :]), dtype)
