"""The keys and values of the prompts that are being continued, and attention over them.

The model reads one flat row of tokens, and calls the cache in place of its own attention. Each slot of the
cache holds the start of a prompt, and then its samples' tokens in the order that they came:

    tokens   The cat  sat ran  on far
    owners    -   -    0   1   0   1

A token sees those before it that are the prompt's or its own sample's.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._attention import Attend, attending_with, attention
from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._calling import additive_mask
from stepgrid.scoring.likelihood import Scorer
from stepgrid.scoring.plan import Ints, flatten, offsets_of, places_in_runs

_PROMPT = -1  # The owner of a prompt's tokens.
_FEWEST_COLUMNS = 256  # Of a fixed shape. Attending over fewer saves less than another graph costs.


class _Filled(Exception):
    """Ends a forward pass early."""


class Shape(NamedTuple):
    """How much of the cache a step attends over."""

    slots: int
    queries: int  # In each slot.
    columns: int


class KVCache:
    def __init__(self, scorer: Scorer, slots: int, width: int) -> None:
        self._scorer, self._device = scorer, scorer.model.device
        self._n_layers = 0  # Known once a forward pass has reached its end.
        self._layers: list[list[Tensor]] = []  # Keys and values, each [slot, head, column, feature].
        self._owners = torch.full((slots, width), _PROMPT, device=self._device)
        self.lengths = np.zeros(slots, dtype=int)  # Lower one to forget a slot's last tokens.

    def copy(self, source: int, target: int, length: int) -> None:
        """Make one slot hold just the first tokens of another, or of itself."""
        if source != target and length:
            self._owners[target, :length] = self._owners[source, :length]
            for held in (held for layer in self._layers for held in layer):
                held[target, :, :length] = held[source, :, :length]
        self.lengths[target] = length

    def fill(self, pieces: Mapping[int, Sequence[int]]) -> None:
        """Read the next piece of some slots' prompts. The last layer ends at its keys and values."""
        slots, sizes = np.array(list(pieces)), np.array([len(piece) for piece in pieces.values()])
        of_piece, within = places_in_runs(sizes)
        columns = self.lengths[slots][of_piece] + within
        tokens = np.stack([flatten(pieces.values()), columns, slots[of_piece], columns])
        inputs = to_device(tokens, self._device)
        self._owners[inputs[2], inputs[3]] = _PROMPT
        masks = [self._mask_of_piece(self.lengths[slot], len(piece)) for slot, piece in pieces.items()]
        self.lengths[slots] += sizes

        def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
            attended = []
            for slot, queries, mask in zip(pieces, query.split(sizes.tolist(), 2), masks, strict=True):
                held = np.s_[slot : slot + 1, :, : self.lengths[slot]]
                attended.append(attention(queries, keys[held], values[held], mask, scale).transpose(1, 2))
            return torch.cat(attended, 1)

        with suppress(_Filled):
            self._forward(inputs, attend, last_layer=self._n_layers - 1)

    def _mask_of_piece(self, cached: int, size: int) -> Tensor | None:
        if not cached:
            return None
        allowed = torch.ones((1, size, cached + size), dtype=torch.bool, device=self._device).tril(cached)
        return additive_mask(allowed, self._scorer.model.dtype)

    def lay_out(self, slots: Ints, ids: Ints, positions: Ints, owners: Ints) -> tuple[Shape, Ints]:
        """Give tokens, in the order of their slots, the next columns. Returns the arguments of `read`."""
        sizes = np.bincount(slots)
        queries = np.arange(len(slots)) - offsets_of(sizes)[slots]
        columns = self.lengths[slots] + queries
        self.lengths[: len(sizes)] += sizes
        shape = Shape(len(sizes), int(sizes.max()), int(columns.max()) + 1)
        inputs = np.stack([ids, positions, slots, columns, queries, owners])
        if not self._scorer.backend.fixes_shapes:
            return shape, inputs
        most_slots, width = self._owners.shape
        rounded = Shape(*map(_next_power_of_two, shape))
        n_columns = min(max(rounded.columns, _FEWEST_COLUMNS), width)
        fixed = Shape(min(rounded.slots, most_slots), rounded.queries, n_columns)
        # The padding repeats the last token, and so writes only what that writes.
        return fixed, np.pad(inputs, [(0, 0), (0, fixed.slots * fixed.queries - len(slots))], mode="edge")

    def read(self, shape: Shape, inputs: Tensor) -> Tensor:
        """Gives the head's input for each token. It never waits for the device, so it can be replayed."""
        slots, columns, queries, owners = inputs[2:]
        self._owners[slots, columns] = owners
        mask = cache(partial(self._mask_of_step, shape, inputs))
        held = np.s_[: shape.slots, :, : shape.columns]

        def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
            places = self._owners, slots, columns, owners
            attended = self._scorer.backend.attend_in_cache(places, query, keys, values, scale)
            if attended is not None:
                return attended
            padded = query.new_zeros((shape.slots, query.shape[1], shape.queries, query.shape[3]))
            padded[slots, :, queries] = query[0].transpose(0, 1)
            return attention(padded, keys[held], values[held], mask(), scale)[slots, :, queries][None]

        return self._forward(inputs[:4], attend)

    def _mask_of_step(self, shape: Shape, inputs: Tensor) -> Tensor:
        """[slot, 1, query, column]. A query that no token takes sees only the first column."""
        slots, columns, queries, owners = inputs[2:]
        query_columns, query_owners = inputs.new_zeros((2, shape.slots, shape.queries, 1))
        query_columns[slots, queries, 0], query_owners[slots, queries, 0] = columns, owners
        key_owners = self._owners[: shape.slots, None, : shape.columns]
        is_earlier = torch.arange(shape.columns, device=self._device) <= query_columns
        is_shared = (key_owners == _PROMPT) | (key_owners == query_owners)
        return additive_mask(is_earlier & is_shared, self._scorer.model.dtype)

    def _forward(self, inputs: Tensor, attend: Attend, last_layer: int = -1) -> Tensor:
        """`attend` is given the new queries, and all of one layer's cache."""
        ids, positions, slots, columns = inputs
        layers = count()

        def keep_and_attend(query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
            layer = next(layers)
            if layer == len(self._layers):
                self._layers.append([self._room_for(keys), self._room_for(values)])
            held_keys, held_values = self._layers[layer]
            held_keys[slots, :, columns] = keys[0].transpose(0, 1)
            held_values[slots, :, columns] = values[0].transpose(0, 1)
            if layer == last_layer:
                raise _Filled
            return attend(query, held_keys, held_values, scale)

        with attending_with(self._scorer.model, keep_and_attend):
            hidden = self._scorer.head.hidden({"input_ids": ids[None], "position_ids": positions[None]})
        self._n_layers = len(self._layers)
        return hidden[0]

    def _room_for(self, new: Tensor) -> Tensor:
        (slots, width), (_, heads, _, features) = self._owners.shape, new.shape
        return new.new_zeros((slots, heads, width, features))


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
