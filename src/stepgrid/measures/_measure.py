"""The protocol that users' measures and the built-in ones share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, TypeVar

import pandas as pd

from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._options import Limit
from stepgrid.measures._result import Result
from stepgrid.measures._text_reader import Reader

Items = TypeVar("Items")


class Measure(ABC):
    """Something to measure on every checkpoint. Subclass it, usually as a frozen dataclass, and write `run`.

    A sweep calls `prepare` and `describe` once, in the caller. It then sends the measure to each
    worker, and calls `run` for each checkpoint.

    A stored result is reused while the measure's class, code, fields and prepared data stay the same.
    A path counts by its content, and a `Checkpoint` by its weights.

    A field named `reference` asks for a second checkpoint, which `run` gets as `checkpoint.reference`.
    It is "last", "first" or "previous" of the same run in the grid, a step of that run, or a `Checkpoint`.

    Attributes:
        version: State one to have it stand for the class's code. Edits then compute nothing again
            until it is raised.
        prepared: What `prepare` returned.
    """

    version: ClassVar[int | str | None] = None
    prepared: Any
    _limit: Limit

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_built_in(cls) and "__init__" in vars(cls):
            cls.__init__ = _noting_the_call(cls, cls.__init__)  # type: ignore[method-assign]

    def prepare(self) -> Any:
        """Read and check data, before any checkpoint is downloaded. The result becomes `self.prepared`."""
        return None

    def describe(self) -> "Description":
        """Say more about the measure, such as its label. This is called after `prepare`."""
        return Description()

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        """Raise `InputError` if the config or the tokenizer rules a checkpoint out for this task.

        It is called before each `run`, and before a run's weights are first downloaded, so it cannot use
        the model.
        """
        return

    def reader(self, checkpoint: LoadedCheckpoint) -> Reader:
        """For a measure that describes what it `reads`: a new object, whose `add` gets each batch.

        `run` gets it back from `checkpoint.read()`. Measures that read the same text share one pass over it.
        """
        raise RunError(f"{type(self).__name__} calls checkpoint.read(), so it needs a `reader` method.")

    @abstractmethod
    def run(self, checkpoint: LoadedCheckpoint) -> Any:
        """Measure one checkpoint. Return a `Result`, or anything that a plain function may return."""

    def grade(self, output: Any) -> Any:
        """Turn what `run` returned into the result, once the device has been given to the next checkpoint.

        Override it for slow work that needs no model, such as running generated code. It is called on the
        main thread of a process that may start others, with `random` seeded. On a worker that is a process
        of its own, so `output` must be picklable.
        """
        return output

    def combine(self, members: Mapping[str, Result]) -> Any:
        """For a measure that describes `members`, its own result from their metrics. It replaces `run`."""
        raise RunError(f"{type(self).__name__} has members, so it needs a `combine` method.")

    def limited(self, items: Items) -> Items:
        """As many of the first items as the sweep's `limit` allows. `items` is anything that can be sliced.

        Using this in `prepare` makes `limit` one of the measure's settings.
        """
        return self._limit.apply(items)


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a sweep should know of a measure before it loads any checkpoint. All of it is optional.

    Attributes:
        label: The task's label, unless the caller gives another. By default, the name of the class.
        higher_is_better: For each metric whose direction is known.
        chance: The accuracy of guessing.
        follows: The options of `evaluate` that change the numbers, among "masked_scoring",
            "add_bos_token", "max_length", "think_end_token" and "limit". Any other has no effect on the
            measure, apart from "dtype", which counts whenever weights are needed.
        settings: Options of the measure's own that `open_results` should keep apart, as in
            `val[sequence_length=128]`. Values must be ones that JSON can hold.
        defaults: The values at which those settings are left out of the label.
        content: All else that decides the numbers. If given, it stands in the key for the
            measure's fields and prepared data.
        kinds: The kinds of model that it works on, as in `LoadedCheckpoint.kind`. By default, all.
        context_length: The least number of tokens that a model must take.
        reads: Documents for `LoadedCheckpoint.read`, which cuts them into windows of `context_length`
            tokens, or else of the model's longest.
        generates: Whether it generates text, so that masked models are refused before any download.
        needs_weights: False if the tokenizer and config are enough, so that no weights are fetched.
        grades_anywhere: True if `grade` needs no main thread, child processes or random numbers, and
            changes nothing that `run` reads. It is then spared the process of its own.
        members: Measures that each get a cell, labelled `label/name`. `combine` then gives this one's.
        item_text: What `open_items(text=True)` adds to the items' scores: a row for each `doc_id`. It is
            stored once, and is no part of the key.
    """

    label: str | None = None
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)
    chance: float | None = None
    follows: Sequence[str] = ("masked_scoring", "add_bos_token", "max_length", "think_end_token")
    settings: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    content: Any = None
    kinds: Sequence[str] = ()
    context_length: int | None = None
    reads: Sequence[str] = ()
    generates: bool = False
    needs_weights: bool = True
    grades_anywhere: bool = False
    members: Mapping[str, Measure] = field(default_factory=dict)
    item_text: pd.DataFrame | None = field(default=None, compare=False)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("stepgrid.")


def _noting_the_call(kind: type, initialise: Callable[..., None]) -> Callable[..., None]:
    """A built-in notes how it was made, for the provenance of its results."""

    @wraps(initialise)
    def noting(self: Any, /, *arguments: Any, **options: Any) -> None:
        initialise(self, *arguments, **options)
        if type(self) is kind:
            given = [*map(_shown, arguments), *(f"{name}={_shown(value)}" for name, value in options.items())]
            vars(self)["_made_as"] = f"{kind.__name__}({', '.join(given)})"

    return noting


def _shown(argument: Any) -> str:
    """Data that was given in memory is only named."""
    if isinstance(argument, list | tuple) and len(argument) <= 100:
        return f"[{', '.join(map(_shown, argument))}]"
    if isinstance(argument, str | os.PathLike):
        return repr(os.fspath(argument))
    is_plain = isinstance(argument, int | float | None)
    return repr(argument) if is_plain else getattr(argument, "_made_as", f"<{type(argument).__name__}>")
