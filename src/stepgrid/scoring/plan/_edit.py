"""A change to what a model computes at one place. It names no module, and so suits any architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepgrid._support import one_of, whole_number
from stepgrid.errors import InputError

PLACES = ("residual", "head", "attention", "mlp")


@dataclass(frozen=True)
class Edit:
    """A function that replaces the values at one place of one layer.

    Attributes:
        place: "residual" is the stream as it enters the layer. "attention" and "mlp" are those blocks'
            outputs, before any norm that follows. "head" is each head's output, before they are mixed.
        layer: Counted from 0.
        function: It is given `values`, of [token, feature] or [token, head, feature], and each token's true
            `positions` in its text. It returns the new values, or changes them in place.
    """

    place: str
    layer: int
    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        one_of(*PLACES)("place", self.place)
        object.__setattr__(self, "layer", whole_number("layer", self.layer))
        if not callable(self.function):
            raise InputError(f"An edit needs a function of values and positions, not {self.function!r:.60}.")
