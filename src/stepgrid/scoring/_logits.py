"""Calling a model directly, as training must: padded rows and masks in, some positions' logits out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def logits_at(model: Any, wanted: Tensor, **inputs: Any) -> Tensor:
    """[position, word], in float32, where `wanted` [row, column] is true. The head sees no other position."""
    narrowed = []

    def narrow(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        narrowed.append(True)
        return arguments[0][wanted][None]

    with (model.get_output_embeddings() or torch.nn.Identity()).register_forward_pre_hook(narrow):
        logits = model(**inputs).logits
    return (logits[0] if narrowed else logits[wanted]).float()


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """From [row, query, key]. Eager attention would add a boolean mask as ones and zeros."""
    return allowed.new_zeros(allowed.shape, dtype=dtype).masked_fill_(~allowed, torch.finfo(dtype).min)[
        :, None
    ]


def padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids padded on the right, and where they are real."""
    width = max(map(len, rows))
    ids = torch.tensor([[*row, *[pad] * (width - len(row))] for row in rows], device=device)
    return ids, torch.arange(width, device=device) < torch.tensor([[len(row)] for row in rows], device=device)
