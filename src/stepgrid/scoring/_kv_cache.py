"""The keys and values of the prompts that are being continued, and attention over them.

The model reads one flat row of tokens, with no padding, and calls `_attend` in place of its own attention.
Each slot of the cache holds the start of a prompt, and then its samples' tokens in the order that they came:

    tokens   The cat  sat ran  on far
    owners    -   -    0   1   0   1

A token sees those before it that are the prompt's or its own sample's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from stepgrid.scoring._logits import additive_mask
from stepgrid.scoring._plan import Bools, flatten, offsets_of
from stepgrid.scoring._scorer import Scorer
from stepgrid.scoring._transfer import to_device

PROMPT = -1  # The owner of a prompt's tokens.
_NAME = "stepgrid"
_CHANGE_ATTENTION = ("softcap", "s_aux", "position_bias")


class _Filled(Exception):
    """Ends a forward pass early."""


class Step(NamedTuple):
    """Tokens for one slot to read next."""

    slot: int
    tokens: Sequence[int]
    positions: Sequence[int]
    owners: Sequence[int]


class KVCache:
    def __init__(self, scorer: Scorer, slots: int, width: int) -> None:
        self._scorer = scorer
        self._n_layers = 0  # Known once a forward pass has reached its end.
        self._layers: list[list[Tensor]] = []  # Keys and values, each [slot, head, column, feature].
        self._owners = np.full((slots, width), PROMPT)
        self.lengths = np.zeros(slots, dtype=int)  # Lower one to forget a slot's last tokens.

    def copy(self, source: int, target: int, length: int) -> None:
        """Make one slot hold just the first tokens of another, or of itself."""
        if source != target and length:
            self._owners[target, :length] = self._owners[source, :length]
            for held in (held for layer in self._layers for held in layer):
                held[target, :, :length] = held[source, :, :length]
        self.lengths[target] = length

    def fill(self, steps: Sequence[Step]) -> None:
        """As `read`, for tokens whose successors are known. Their last layer ends at its keys and values."""
        with suppress(_Filled):
            self.read(steps, last_layer=self._n_layers - 1)

    def read(self, steps: Sequence[Step], last_layer: int = -1) -> Tensor:
        """One forward pass. Gives what the head would be given, for each token of each step."""
        slots, sizes = np.array([step.slot for step in steps]), np.array([len(step.tokens) for step in steps])
        token_slots = slots.repeat(sizes)
        within = np.arange(sizes.sum()) - offsets_of(sizes)[:-1].repeat(sizes)
        columns = self.lengths[token_slots] + within
        self._owners[token_slots, columns] = flatten(step.owners for step in steps)
        inputs = np.stack([flatten(step.tokens for step in steps), flatten(step.positions for step in steps)])
        places = to_device(np.stack([*inputs, token_slots, columns, within]), self._scorer.model.device)

        if self._is_cheaper_padded(slots, sizes):
            attention = partial(_padded_attention, self._mask(slots, sizes.max()), places[2], places[4])
        else:
            parts = [self._part(*each) for each in zip(slots, offsets_of(sizes), sizes, strict=False)]
            attention = partial(_attention_by_slot, parts)
        self.lengths[slots] += sizes
        with _attending_with(
            self._scorer.model, partial(self._attend, count(), last_layer, places[2:4], attention)
        ):
            hidden = self._scorer.head.hidden({"input_ids": places[:1], "position_ids": places[1:2]})
        self._n_layers = len(self._layers)
        return hidden[0]

    def _attend(
        self,
        calls: Iterator[int],
        last_layer: int,
        places: Tensor,
        attention: Any,
        *arguments: Any,
        **options: Any,
    ) -> tuple[Tensor, None]:
        _, query, *new, mask = arguments  # Each is [1, head, token, feature].
        if mask is not None or any(options.get(name) is not None for name in _CHANGE_ATTENTION):
            raise NotImplementedError("This model's attention is not the plain kind.")
        if (layer := next(calls)) == len(self._layers):
            slots, width = self._owners.shape
            self._layers.append([own.new_zeros((slots, own.shape[1], width, own.shape[3])) for own in new])
        for held, own in zip(self._layers[layer], new, strict=True):
            held[places[0], :, places[1]] = own[0].transpose(0, 1)
        if layer == last_layer:
            raise _Filled
        return attention(query, *self._layers[layer], options.get("scaling")), None

    def _is_cheaper_padded(self, slots: np.ndarray, sizes: np.ndarray) -> bool:
        """Reading a key costs about as much as four queries on it do."""
        if not np.array_equal(slots, np.arange(len(slots))) or not self.lengths[slots].all():
            return False
        ends, one_call = self.lengths[slots] + sizes, 30 * self._scorer.budget.padding
        return bool(len(slots) * ends.max() * (sizes.max() + 4) < (ends * (sizes + 4) + one_call).sum())

    def _part(self, slot: int, start: int, size: int) -> "_Part":
        cached = self.lengths[slot]
        sees_all = size == 1 and not self._owners[slot, :cached].max(initial=0)
        is_plain = not cached or (sees_all and self._owners[slot, cached] <= 0)
        mask = None if is_plain else self._mask(np.array([slot]), size)
        return _Part(slot, slice(start, start + size), cached + size, mask)

    def _mask(self, slots: np.ndarray, size: int) -> Tensor:
        """[slot, 1, query, key], for the next `size` columns of each slot."""
        owners = self._owners[slots, : self.lengths[slots].max() + size]
        queries = np.minimum(self.lengths[slots, None] + np.arange(size), owners.shape[1] - 1)[:, :, None]
        own = np.take_along_axis(owners, queries[:, :, 0], 1)[:, :, None]
        allowed: Bools = (np.arange(owners.shape[1]) <= queries) & (
            (owners[:, None] == PROMPT) | (owners[:, None] == own)
        )
        model = self._scorer.model
        return additive_mask(to_device(allowed, model.device), model.dtype)


class _Part(NamedTuple):
    slot: int
    tokens: slice
    length: int
    mask: Tensor | None  # With none, the tokens are the slot's first, or a single one that sees all.


def _attention_by_slot(
    parts: Sequence[_Part], query: Tensor, keys: Tensor, values: Tensor, scale: float | None
) -> Tensor:
    """[1, token, head, feature]."""
    attended = [
        _attention(
            query[:, :, tokens], keys[slot, None, :, :length], values[slot, None, :, :length], mask, scale
        )
        for slot, tokens, length, mask in parts
    ]
    return torch.cat([part.transpose(1, 2) for part in attended], 1)


def _padded_attention(
    mask: Tensor,
    slots: Tensor,
    within: Tensor,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float | None,
) -> Tensor:
    n_slots, _, size, length = mask.shape
    padded = query.new_zeros((n_slots, query.shape[1], size, query.shape[3]))
    padded[slots, :, within] = query[0].transpose(0, 1)
    attended = _attention(padded, keys[:n_slots, :, :length], values[:n_slots, :, :length], mask, scale)
    return attended[slots, :, within][None]


def _attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """Grouped queries are brought to a form that every device has a kernel in linear memory for."""
    rows, heads, size, _ = query.shape
    is_causal, group = mask is None and size > 1, heads // keys.shape[1]
    if group > 1 and is_causal:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    elif group > 1:  # A group's heads become further queries on its keys.
        query = query.reshape(rows, keys.shape[1], group * size, -1)
        mask = None if mask is None else mask.repeat(1, 1, group, 1)
    attended = scaled_dot_product_attention(query, keys, values, mask, is_causal=is_causal, scale=scale)
    return attended.reshape(rows, heads, size, -1) if group > 1 else attended


@contextmanager
def _attending_with(model: Any, attend: Any) -> Iterator[None]:
    """The caller holds the lock on the process's settings."""
    usual = model.config._attn_implementation
    ALL_ATTENTION_FUNCTIONS[_NAME], model.config._attn_implementation = attend, _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = usual
        del ALL_ATTENTION_FUNCTIONS[_NAME]
