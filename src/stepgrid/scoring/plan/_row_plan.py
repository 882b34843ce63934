"""What goes into a scorer, and what comes out. No torch: plans depend on no weights."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
SAMPLING_METHOD = "one random number a token"  # It decides sampled text, so it is in those tasks' keys.


class Request(NamedTuple):
    """Score `continuation` after `context`. Neither is empty, and together they fit the model."""

    context: Sequence[int]
    continuation: Sequence[int]


class MaskedRequest(NamedTuple):
    tokens: Sequence[int]  # the whole text, with its special tokens
    spans: Sequence[tuple[int, int]]  # hide tokens[start:stop] and score tokens[start]


def offsets_of(lengths: Iterable[int]) -> Ints:
    """Where each of several runs starts when laid end to end, and where the last one ends."""
    counted = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, dtype=np.int64)
    return np.concatenate([[0], counted.cumsum(dtype=np.int64)])


def flatten(runs: Iterable[Sequence[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(runs), dtype=np.int64)


def places_in_runs(lengths: Ints) -> tuple[Ints, Ints]:
    """For runs that are laid end to end: each element's run, and its place within that run."""
    runs = np.arange(len(lengths)).repeat(lengths)
    return runs, np.arange(len(runs)) - (lengths.cumsum() - lengths)[runs]


def cells_of(offsets: Ints, rows: slice | Ints) -> tuple[Ints, Bools]:
    """Indices [row, column] that pad some rows of a flat array to one width, and which are real."""
    starts, stops = offsets[:-1][rows], offsets[1:][rows]
    index = starts[:, None] + np.arange((stops - starts).max())
    real = index < stops[:, None]
    return np.where(real, index, 0), real


@dataclass(frozen=True)
class Targets:
    """The distinct (position, next token) pairs of a plan, and how requests are made of them.

    Scored positions are numbered in the order in which the plan's rows yield them.
    """

    positions: Ints  # [prediction], ascending
    targets: Ints  # [prediction]
    of_token: Ints  # [continuation token] -> prediction
    offsets: Ints  # [request + 1] into of_token

    @classmethod
    def collect(cls, positions: Ints, targets: Ints, offsets: Ints) -> "Targets":
        """From the position and id of every continuation token, in request order."""
        base = int(targets.max(initial=0)) + 1
        pairs, of_token = np.unique(positions.astype(np.int64) * base + targets, return_inverse=True)
        return cls(pairs // base, pairs % base, of_token, offsets)

    def between(self, first: int, stop: int) -> slice:
        """The predictions that are made at a range of the scored positions."""
        return slice(*np.searchsorted(self.positions, [first, stop]))


@dataclass(frozen=True)
class RowPlan(ABC):
    """Requests laid out as rows of model input, reusable on every checkpoint of a run."""

    tokens: Ints  # every id that the model will read
    widths: Ints  # [row], descending within a section
    sections: Sequence[int]  # the row at which each section ends; no batch spans two
    predictions: Targets

    @cached_property
    def batches(self) -> dict[Hashable, Any]:
        """Where a scorer keeps the batches that it has made of this plan, on its device."""
        return {}

    def batch_from(self, row: int, take: Callable[[Ints], int]) -> slice:
        """`take` is given the widths of the rows that could go in the batch, and says how many do."""
        section_end = self.sections[bisect_right(self.sections, row)]
        return slice(row, row + take(self.widths[row:section_end]))

    def batches_within(self, take: Callable[[Ints], int]) -> Iterator[slice]:
        rows = slice(0, 0)
        while rows.stop < len(self.widths):
            rows = self.batch_from(rows.stop, take)
            yield rows

    @abstractmethod
    def batch(self, rows: slice | Ints) -> tuple[dict[str, np.ndarray], Bools]:
        """The model's arguments for some rows, and which output positions are scored.

        A boolean `attention_mask` of [row, query, key] says what may be attended to. For a tree,
        `subtree_ends` stands for it, and the mask is made on the device.
        """


@dataclass(frozen=True)
class TokenLogprobs:
    """Log-probabilities of every continuation token, request after request."""

    logprobs: Floats  # [continuation token]
    is_argmax: Bools  # [continuation token]
    offsets: Ints  # [request + 1]

    @property
    def totals(self) -> Floats:
        """Each request's log-likelihood."""
        return np.add.reduceat(self.logprobs, self.offsets[:-1])

    @property
    def greedy(self) -> Bools:
        """Whether greedy decoding would give each request's continuation."""
        return np.logical_and.reduceat(self.is_argmax, self.offsets[:-1])
