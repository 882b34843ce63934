"""Which of a run's checkpoints to score next, to find where its curve crosses a level. It reads nothing."""

import math
from collections.abc import Callable

import numpy as np

CHECKS = 4  # Checkpoints that are scored only to see whether the curve crosses more than once.


class Bisection:
    """Checkpoints are known by their place in the run.

    The first and last are scored, then the bracket is halved until it is tight, and then a few more are
    checked. The bracket is always that of `emergence` over all the known values, so a check can move it.
    """

    def __init__(self, length: int) -> None:
        self.values: dict[int, float] = {}
        self.failed: set[int] = set()
        self.n_scored = 0
        self._length = length
        self._most = 2 + math.ceil(math.log2(max(1, length - 1))) + CHECKS

    def record(self, place: int, value: float, *, is_new: bool = True) -> None:
        """NaN stands for a checkpoint that failed."""
        if math.isnan(value):
            self.failed.add(place)
        else:
            self.values[place] = value
            self.n_scored += is_new

    def ends(self) -> list[int]:
        """The first and last checkpoints that have not failed, if they are yet to be scored."""
        usable = [place for place in range(self._length) if place not in self.failed]
        return [] if self.has_given_up else sorted({*usable[:1], *usable[-1:]} - self.values.keys())

    @property
    def has_given_up(self) -> bool:
        return len(self.failed) >= self._most

    def next_place(self, is_past: Callable[[np.ndarray], np.ndarray]) -> int | None:
        """Once both ends are known. None if the search is over. `is_past` is given the known curve."""
        if not self.values or self.n_scored >= self._most or self.has_given_up:
            return None
        before, first = self.bracket(is_past)
        if (
            before is not None
            and first is not None
            and (middle := self._near(before, first, (before + first) / 2)) is not None
        ):
            return middle
        for place in self._checks(before, first):
            if place not in self.values and place not in self.failed:
                return place
        return None

    def bracket(self, is_past: Callable[[np.ndarray], np.ndarray]) -> tuple[int | None, int | None]:
        """The last known checkpoint that is short of the level, and the one after it."""
        places, passes = self._passes(is_past)
        short = [place for place, has_passed in zip(places, passes, strict=True) if not has_passed]
        before = max(short, default=None)
        return before, next((place for place in places if before is None or place > before), None)

    def dissenting(self, is_past: Callable[[np.ndarray], np.ndarray]) -> list[int]:
        """Those that were past the level before the curve fell back."""
        before, _ = self.bracket(is_past)
        return [
            place
            for place, has_passed in zip(*self._passes(is_past), strict=True)
            if has_passed and before is not None and place < before
        ]

    def _passes(self, is_past: Callable[[np.ndarray], np.ndarray]) -> tuple[list[int], list[bool]]:
        places = sorted(self.values)
        return places, is_past(np.array([self.values[place] for place in places])).tolist()

    def _near(self, low: int, high: int, aim: float) -> int | None:
        """The nearest checkpoint between the two that has not been tried."""
        untried = (
            place for place in range(low + 1, high) if place not in self.failed and place not in self.values
        )
        return min(untried, key=lambda place: abs(place - aim), default=None)

    def _checks(self, before: int | None, first: int | None) -> list[int]:
        """They depend only on the bracket, so that a second search finds them all in the store."""
        last = self._length - 1
        if first is None:  # It never gets there, so the whole run is sampled.
            places = np.linspace(0, last, CHECKS + 2)[1:-1].round().astype(int).tolist()
        else:
            # Noise brings a curve back most often just after it has crossed, and only that moves the bracket.
            room = last - first
            places = [first + math.ceil(room**power) for power in (0, 1 / 3, 2 / 3)]
            places.append(first + room // 2 if before is None else before - 1)
        return [place for place in places if 0 <= place <= last]
