"""The protocol that users' transforms and the built-in ones share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

from stepgrid._support import Check, as_list
from stepgrid.checkpoints import Checkpoint, simple_values
from stepgrid.errors import InputError
from stepgrid.measures import LoadedCheckpoint
from stepgrid.transforms._applying import apply_outside_a_sweep


class Transform(ABC):
    """A change to a model. Subclass it, usually as a frozen dataclass, and write `apply`.

    A stored result is reused while the transform's class, code, fields and prepared data stay the same, as
    with a `Measure`.

    Attributes:
        version: State one to have it stand for the class's code.
        prepared: What `prepare` returned.
    """

    version: ClassVar[int | str | None] = None
    prepared: Any

    @abstractmethod
    def apply(self, checkpoint: LoadedCheckpoint) -> AbstractContextManager[Any]:
        """A context manager, within which the model is changed. Every task of the checkpoint runs there.

        Change `checkpoint.model`, or enter `checkpoint.editing`. The model is a copy that no other family
        sees, so nothing has to be undone.
        """

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        """What goes in the family's brackets. By default, the class and its numbers and words."""
        return {"transform": type(self).__name__, **simple_values(vars(self))}

    def variants(self) -> Sequence[Self]:
        """The transforms that this one stands for, each of which makes a family."""
        return [self]

    def parents(self, checkpoint: Checkpoint, run: Sequence[Checkpoint]) -> Sequence[Checkpoint] | None:
        """Those whose weights `apply` gets from `checkpoint.parents()`. With None, there is no cell.

        `run` has those of the checkpoint's run that are in the grid, by step.
        """
        return ()

    def prepare(self) -> Any:
        """Read and check data, once for a sweep. The result becomes `self.prepared`."""
        return None

    def check(self, config: Any) -> None:
        """Raise `InputError` if a model's config rules it out. It is called before weights are fetched."""
        return

    def apply_for_good(self, checkpoint: Checkpoint, parents: Sequence[Checkpoint]) -> Any:
        """This gives a transformed checkpoint its `model` outside a sweep."""
        return apply_outside_a_sweep(self, checkpoint, parents)

    def _set(self, **fields: Any) -> None:
        """For a frozen dataclass that checks its fields."""
        vars(self).update(fields)

    def _one_for_each(self, name: str) -> list[Self]:
        """Of a field that is one value or a tuple of several."""
        variants = [copy.copy(self) for _ in as_list(name, getattr(self, name))]
        for variant, value in zip(variants, as_list(name, getattr(self, name)), strict=True):
            variant._set(**{name: value})
        return variants


def one_or_several(name: str, value: Any, check: Check) -> Any:
    if isinstance(value, list | tuple) and not value:
        raise InputError(f"{name} is empty. Give one value or several.")
    values = tuple(check(name, each) for each in as_list(name, value))
    return values[0] if len(values) == 1 else values


def require_plain_weights(config: Any) -> None:
    if hasattr(config, "quantization_config"):
        raise InputError(
            "This checkpoint is stored quantized, so its weights cannot be changed. Use the original."
        )
