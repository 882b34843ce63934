"""Transforms that take a weighted sum of several checkpoints' weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from stepgrid._support import as_list, listing, nearest, real, whole, whole_number
from stepgrid.checkpoints import Checkpoint, Checkpoints
from stepgrid.errors import InputError
from stepgrid.measures import LoadedCheckpoint
from stepgrid.transforms._activations import Ablate, Steer
from stepgrid.transforms._transform import Transform, one_or_several, require_plain_weights


@dataclass(frozen=True)
class Average(Transform):
    """The mean of a checkpoint's weights and those of the ones before it in its run, in the grid.

    A step that has too few before it gets no cell.

    Attributes:
        last: How many checkpoints, including this one. A list gives a family for each.
        weights: "uniform"; "linear", for 1, 2, 3 and so on up to the newest; a decay such as 0.8, by which
            each counts less than the next; or a list, oldest first. They are scaled to sum to 1.
    """

    last: Any
    weights: Any = "uniform"
    version = 1

    def __post_init__(self) -> None:
        self._set(last=one_or_several("last", self.last, whole(1)))
        if isinstance(self.weights, Real):
            self._set(weights=real(0, below=1 + 1e-12)("A decay", self.weights))
        elif not isinstance(self.weights, str):
            self._set(
                weights=tuple(real(-math.inf)("weights", each) for each in as_list("weights", self.weights))
            )
            if len(self.weights) != self.last or abs(sum(self.weights)) < 1e-9:
                raise InputError(f"With last={self.last}, give that many weights, whose sum is not 0.")
        elif self.weights not in ("uniform", "linear"):
            raise InputError(
                f"weights cannot be {self.weights!r}. Give 'uniform', 'linear', a decay such as 0.8, or a "
                "list."
            )

    def variants(self) -> list[Self]:
        return self._one_for_each("last")

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        if isinstance(self.weights, tuple):
            return {"average": self.last, "weights": ":".join(f"{each:.12g}" for each in self.weights)}
        name = "decay" if isinstance(self.weights, float) else "weights"
        return {"average": self.last, **({} if self.weights == "uniform" else {name: self.weights})}

    def parents(self, checkpoint: Checkpoint, run: Sequence[Checkpoint]) -> list[Checkpoint] | None:
        earlier = [other for other in run if other.step < checkpoint.step]
        n_left_out = len(earlier) - (self.last - 1)
        return earlier[n_left_out:] if n_left_out >= 0 else None

    def check(self, config: Any) -> None:
        require_plain_weights(config)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        *of_parents, own = (weight / sum(self._relative_weights) for weight in self._relative_weights)
        _merge(checkpoint, own, of_parents)
        yield

    @property
    def _relative_weights(self) -> Sequence[float]:
        """Oldest first."""
        if isinstance(self.weights, float):
            return [self.weights**age for age in reversed(range(self.last))]
        named: dict[Any, Sequence[float]] = {"uniform": [1] * self.last, "linear": range(1, self.last + 1)}
        return named.get(self.weights, self.weights)


@dataclass(frozen=True)
class Interpolate(Transform):
    """`(1 - alpha) * this + alpha * to`, for every weight.

    Attributes:
        to: "last", "first" or "previous" of the same run in the grid, a step of that run, or a `Checkpoint`.
        alpha: A list gives a family for each value.
    """

    to: Any
    alpha: Any
    version = 1

    def __post_init__(self) -> None:
        self._set(alpha=one_or_several("alpha", self.alpha, real(-math.inf)))
        if isinstance(self.to, Checkpoints):
            raise InputError("to must be one checkpoint, such as grid[-1], and not a grid.")
        if not isinstance(self.to, Checkpoint) and self.to not in ("last", "first", "previous"):
            self._set(
                to=whole_number("to, unless it is 'last', 'first', 'previous' or a Checkpoint,", self.to)
            )

    def variants(self) -> list[Self]:
        return self._one_for_each("alpha")

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        """It names the step, since another grid has another last one."""
        [other] = parents
        to = other._spec.name if isinstance(self.to, Checkpoint) else other.step
        return {"interpolate": "previous" if self.to == "previous" else to, "alpha": self.alpha}

    def parents(self, checkpoint: Checkpoint, run: Sequence[Checkpoint]) -> list[Checkpoint] | None:
        match self.to:
            case Checkpoint():
                _refuse_other_edits(self.to, checkpoint)
                return [self.to]
            case "first" | "last":
                return [run[0 if self.to == "first" else -1]]
            case "previous":
                return [other for other in run if other.step < checkpoint.step][-1:] or None
        by_step = {other._spec.short_step: other for other in run} | {other.step: other for other in run}
        if self.to not in by_step:
            raise InputError(
                f"Step {self.to} is not among this run's steps in the grid. "
                f"{nearest(self.to, [other.step for other in run])} Or add it to the grid, or give a "
                "Checkpoint."
            )
        return [by_step[self.to]]

    def check(self, config: Any) -> None:
        require_plain_weights(config)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        _merge(checkpoint, 1 - self.alpha, [self.alpha])
        yield


def _refuse_other_edits(parent: Checkpoint, checkpoint: Checkpoint) -> None:
    own = {each.description for each in checkpoint._spec.derivations}
    for each in parent._spec.derivations:
        if isinstance(getattr(each.given, "transform", None), Ablate | Steer) and each.description not in own:
            raise InputError(
                f"{each.description} changes no weight, so there is nothing of it to interpolate towards. "
                "Apply it after Interpolate."
            )


def _merge(checkpoint: LoadedCheckpoint, own_share: float, shares: Sequence[float]) -> None:
    """The sums are kept in float32 at least, and rounded to the model's precision once."""
    import torch

    state = checkpoint.model.state_dict(keep_vars=True)
    names = {
        id(weight): name for name, weight in state.items() if weight.is_floating_point()
    }  # Ties come once.
    sums = {
        name: state[name].data.to(torch.promote_types(state[name].dtype, torch.float32))
        for name in names.values()
    }
    for total in sums.values():
        total.mul_(own_share)
    for share, parent in zip(shares, checkpoint.parents(), strict=True):
        if strays := sorted(state.keys() ^ parent.keys()):
            raise InputError(f"Only some of the checkpoints to be merged have {listing(strays, 3)}.")
        for name, total in sums.items():
            weight = parent[name]
            if weight.shape != total.shape:
                raise InputError(
                    f"{name} has the shape {list(total.shape)} at step {checkpoint.step}, but "
                    f"{list(weight.shape)} in a checkpoint to be merged with it."
                )
            total.add_(weight, alpha=share)
    for name, total in sums.items():
        state[name].data.copy_(total)
