"""Packing pairs of input and target into rows of one length, with the masks that keep them apart."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Example = tuple[Sequence[int], Sequence[int]]


@dataclass(frozen=True)
class PackedRow:
    """The model reads tokens[:-1] and predicts tokens[1:]."""

    tokens: np.ndarray
    segments: np.ndarray  # 1, 2, ... for each example; 0 for padding
    is_input: np.ndarray

    @classmethod
    def of(cls, examples: Sequence[Example], capacity: int, pad: int) -> "PackedRow":
        row = cls(np.full(capacity, pad), np.zeros(capacity, dtype=int), np.zeros(capacity, dtype=bool))
        at = 0
        for segment, (inputs, targets) in enumerate(examples, start=1):
            end = at + len(inputs) + len(targets)
            row.tokens[at:end], row.segments[at:end] = [*inputs, *targets], segment
            row.is_input[at : at + len(inputs)] = True
            at = end
        return row

    def attention(self, *, prefix: bool = True) -> np.ndarray:
        """[query, key]: true where allowed. With `prefix`, inputs see each other both ways."""
        allowed = np.tri(len(self.tokens), dtype=bool)
        if prefix:
            allowed |= self.is_input[:, None] & self.is_input
        return allowed & (self.segments[:, None] == self.segments) & (self.segments > 0)

    @property
    def positions(self) -> np.ndarray:
        """They restart with each example, so learned positions work as well as rotary ones."""
        columns = np.arange(len(self.tokens))
        starts = np.diff(self.segments, prepend=-1) != 0
        return columns - np.maximum.accumulate(columns * starts)

    @property
    def scored(self) -> np.ndarray:
        """For each position read, whether its label is a target token."""
        return (~self.is_input & (self.segments > 0))[1:]


def fill_rows(examples: Iterable[Example], capacity: int) -> Iterator[list[Example]]:
    """The examples of each row, in order. One that fits no row closes the open one and is skipped."""
    row: list[Example] = []
    used = 0
    for example in examples:
        size = len(example[0]) + len(example[1])
        if row and used + size > capacity:
            yield row
            row, used = [], 0
        if size <= capacity:
            row.append(example)
            used += size
    if row:
        yield row
