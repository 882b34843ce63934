"""Merge requests into prefix trees, so that a shared context is computed once.

Sorted sequences are the depth-first order of their prefix tree, so a row is just a run of them
with each one's shared prefix left out:

    the cat sat        tokens    the cat sat ran dog
    the cat ran   ->   depths     0   1   2   2   1
    the dog            ends       5   4   3   4   5

A token's position id is its depth. Token i attends to its ancestors: each j with j <= i < ends[j].
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stepgrid.scoring.plan._row_plan import (
    Bools,
    Ints,
    Request,
    RowPlan,
    Targets,
    cells_of,
    flatten,
    offsets_of,
)

Tokens = tuple[int, ...]

_ROW_COST = 2  # in tokens: keeps rows from splitting for next to no gain
_CHEAP_MASK = 128  # up to this width
_MOST_PER_ROW = 512  # sequences; bounds the search for cuts


@dataclass(frozen=True)
class PackingLimits:
    """What packing needs to know about a model."""

    branches: bool  # whether a row may hold a tree, not only a chain
    max_width: int
    window: int  # longer sequences are never packed, nor batched with shorter ones
    attention_parity: int  # the row width at which attention costs as much as all else
    shares_up_to: float = math.inf  # no sequence is read from the start of a longer one than this


class _Row(NamedTuple):
    sequences: Sequence[Tokens]
    shared: Sequence[int]  # tokens that each sequence has in common with the one before
    width: int
    long: bool

    @property
    def section(self) -> tuple[bool, bool]:
        """Wide chains are kept apart from trees, so that their batches need no mask."""
        return self.long, self.width == len(self.sequences[-1]) > _CHEAP_MASK


class _Tree(NamedTuple):
    """A row, laid out as at the top of this file."""

    tokens: list[int]
    depths: list[int]
    ends: list[int]
    paths: list[list[int]]  # for each sequence, the columns of its tokens


@dataclass(frozen=True)
class TreePlan(RowPlan):
    offsets: Ints  # [row + 1] into the arrays below
    depths: Ints
    ends: Ints  # the column after each token's last descendant
    scored: Bools

    def batch(self, rows: slice | Ints) -> tuple[dict[str, np.ndarray], Bools]:
        index, real = cells_of(self.offsets, rows)
        inputs: dict[str, np.ndarray] = {"input_ids": self.tokens[index]}
        columns = np.arange(index.shape[1])
        depths = self.depths[index]
        # Chains, padded on the right, need only the model's own causal mask, which is faster.
        if (real & (depths != columns)).any():
            inputs["subtree_ends"] = np.where(real, self.ends[index], columns + 1)  # Padding sees itself.
            inputs["position_ids"] = depths
        return inputs, real & self.scored[index]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {part.name: getattr(self, part.name) for part in fields(self) if part.name != "predictions"}
        return arrays | {f"predictions.{name}": array for name, array in vars(self.predictions).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "TreePlan":
        predictions = Targets(*(arrays[f"predictions.{part.name}"] for part in fields(Targets)))
        parts = {name: array for name, array in arrays.items() if "." not in name}
        return cls(predictions=predictions, sections=parts.pop("sections").tolist(), **parts)


def pack(requests: Sequence[Request], limits: PackingLimits) -> TreePlan:
    """Lay requests out in rows. The last token of each is predicted but never read."""
    readers: dict[Tokens, list[int]] = {}
    for number, (context, continuation) in enumerate(requests):
        readers.setdefault((*context, *continuation[:-1]), []).append(number)
    ordered = sorted(readers)
    rows = [
        *_rows([s for s in ordered if len(s) <= limits.window], limits, long=False),
        *_rows([s for s in ordered if len(s) > limits.window], limits, long=True),
    ]
    rows.sort(key=lambda row: (row.section, -row.width))
    kinds = [row.section for row in rows]
    sections = [i for i in range(1, len(rows)) if kinds[i] != kinds[i - 1]] + [len(rows)]

    offsets = offsets_of(row.width for row in rows)
    spans = offsets_of(len(request.continuation) for request in requests)
    tokens, depths, ends = np.empty((3, offsets[-1]), dtype=np.int32)
    predicting: list[tuple[int, ...]] = [()] * len(requests)  # the nodes that predict each continuation
    for row, (start, stop) in zip(rows, pairwise(offsets.tolist()), strict=True):
        tree = _tree_of(row)
        tokens[start:stop] = tree.tokens
        depths[start:stop] = tree.depths
        ends[start:stop] = tree.ends
        for sequence, path in zip(row.sequences, tree.paths, strict=True):
            for number in readers[sequence]:
                first = len(requests[number].context) - 1
                predicting[number] = tuple([start + column for column in path[first:]])

    nodes = flatten(predicting)
    scored = np.zeros(len(tokens), dtype=bool)
    scored[nodes] = True
    positions = (np.cumsum(scored) - 1)[nodes]
    targets = flatten(request.continuation for request in requests)
    predictions = Targets.collect(positions, targets, spans)
    return TreePlan(tokens, np.diff(offsets), sections, predictions, offsets, depths, ends, scored)


def _tree_of(row: _Row) -> _Tree:
    tree = _Tree(tokens=[], depths=[], ends=[row.width] * row.width, paths=[])
    path: list[int] = []
    for sequence, shared in zip(row.sequences, row.shared, strict=True):
        column = len(tree.tokens)
        for finished in path[shared:]:  # No later sequence passes through these tokens.
            tree.ends[finished] = column
        tree.tokens.extend(sequence[shared:])
        tree.depths.extend(range(shared, len(sequence)))
        path = [*path[:shared], *range(column, len(tree.tokens))]
        tree.paths.append(path)
    return tree


def _rows(sequences: Sequence[Tokens], limits: PackingLimits, *, long: bool) -> list[_Row]:
    if not sequences:
        return []
    lengths = np.array([len(sequence) for sequence in sequences])
    shared = np.array([0, *(_common_prefix(a, b) for a, b in pairwise(sequences))])
    if limits.branches and not long:
        cuts = _cheapest_cuts(lengths, shared, limits)
    else:
        continues = (shared[1:] == lengths[:-1]) & (lengths[1:] <= limits.shares_up_to)
        cuts = [0, *(np.flatnonzero(~continues) + 1), len(sequences)]
    shared[cuts[:-1]] = 0
    widths = np.add.reduceat(lengths - shared, cuts[:-1]).tolist()
    return [
        _Row(sequences[start:stop], shared[start:stop].tolist(), width, long)
        for (start, stop), width in zip(pairwise(cuts), widths, strict=True)
    ]


def _common_prefix(a: Tokens, b: Tokens) -> int:
    shortest = min(len(a), len(b))
    for depth in range(shortest):
        if a[depth] != b[depth]:
            return depth
    return shortest


def _cheapest_cuts(lengths: Ints, shared: Ints, limits: PackingLimits) -> list[int]:
    """Where to start rows. A cut repeats a shared prefix; a wide row pays for attention."""
    total = np.concatenate([[0], np.cumsum(lengths - shared)])
    before = total[:-1] - shared  # a row of sequences i to j has width total[j + 1] - before[i]
    widths = np.arange(max(min(limits.max_width, total[-1]), lengths.max()) + 1)
    cost_of_width = widths * (1 + widths / limits.attention_parity)

    # The earliest sequence at which a row may start, for each that it may end with. One alone always fits.
    lasts = np.arange(len(lengths))
    earliest = np.searchsorted(before, total[1:] - limits.max_width)
    earliest = earliest.clip(lasts + 1 - _MOST_PER_ROW, lasts)

    best = np.zeros(len(total))  # the least cost of the sequences before each
    start_of = [0] * len(total)  # where the last row of that layout starts
    for stop, first in enumerate(earliest.tolist(), start=1):
        cost = best[first:stop] + cost_of_width[total[stop] - before[first:stop]]
        choice = int(cost.argmin())
        best[stop] = cost[choice] + _ROW_COST
        start_of[stop] = first + choice
    cuts = [len(lengths)]
    while cuts[-1]:
        cuts.append(start_of[cuts[-1]])
    return cuts[::-1]
