"""Contiguous training, validation and test parts of a corpus, as Megatron cuts them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from stepgrid._support import counted, warn
from stepgrid.errors import InputError


class Split(NamedTuple):
    """Every item is in exactly one part."""

    train: slice
    validation: slice
    test: slice

    @classmethod
    def of(cls, count: int, weights: Sequence[float], noun: str) -> "Split":
        ends = list(accumulate(round(weight / sum(weights) * count) for weight in weights))
        split = cls(
            *(slice(*part) for part in pairwise([0, *(max(0, end - ends[-1] + count) for end in ends)]))
        )
        for name, part, weight in zip(cls._fields, split, weights, strict=True):
            if weight and part.start == part.stop:
                problem = f"With {counted(count, noun)}, split={tuple(weights)} leaves the {name} part empty."
                if name == "train":
                    raise InputError(f"{problem} Give more data, or that part more weight.")
                warn(problem)
        return split

    @property
    def held_out(self) -> dict[str, slice]:
        parts = {"validation": self.validation, "test": self.test}
        return {name: part for name, part in parts.items() if part.start < part.stop}
