"""A transform as a grid holds it. The protocol and the built-in ones are in `stepgrid.transforms`."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from stepgrid._support import digest, names_a_secret, redact, seeded
from stepgrid.checkpoints._spec import CheckpointSpec, Derivation
from stepgrid.errors import InputError
from stepgrid.users_code import CodeLoader, Fingerprint, names_code

_LONGEST_TEXT, _MOST_ENTRIES = 40, 16  # Anything larger is described by a digest.
HAS_EDITS = "_stepgrid_has_edits"  # It marks a model, outside a sweep, whose activations are edited.


@dataclass(frozen=True, eq=False)
class GivenTransform:
    """A `Transform` or a function, with the names of any code that was loaded to make it."""

    transform: Any
    loader: CodeLoader | None = None
    names: Sequence[str] = ()

    @classmethod
    def of(cls, given: Any) -> "GivenTransform":
        if isinstance(given, str) and names_code(given):
            loader = CodeLoader()
            name = loader.absolute(given)
            with loader.surroundings(name):
                return replace(cls.of(loader.load(name)), loader=loader, names=[name])
        entry = given if isinstance(given, cls) else cls(given)
        is_a_class = isinstance(entry.transform, type)
        if is_a_class or not (callable(entry.transform) or hasattr(entry.transform, "apply_for_good")):
            raise InputError(
                f"{entry.transform!r:.80} is not a transform. Give an instance from stepgrid.transforms, "
                "such as Quantize(bits=4), or a function that edits a checkpoint's model."
            )
        return entry

    @property
    def is_function(self) -> bool:
        return not hasattr(self.transform, "apply_for_good")

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """Within the block, its code can import the modules that lie beside it."""
        with ExitStack() as stack:
            for name in self.names:
                assert self.loader
                stack.enter_context(self.loader.surroundings(name))
            yield

    def variants(self) -> list["GivenTransform"]:
        return (
            [self]
            if self.is_function
            else [replace(self, transform=each) for each in self.transform.variants()]
        )

    def describe(self) -> str:
        """Such as `Quantize(bits=4, group_size=None)`."""
        transform = self.transform
        if self.is_function:
            return _sketch(transform)
        names = (
            [field.name for field in dataclasses.fields(transform)]
            if dataclasses.is_dataclass(transform)
            else []
        )
        fields = {name: getattr(transform, name, None) for name in names or vars(transform)}
        return f"{type(transform).__name__}({_sketch(fields)[1:-1]})"

    def applied_to(self, checkpoint: Any, parents: Iterable[Any]) -> Any:
        """The model of a `Checkpoint` outside any sweep, changed with the random numbers of a sweep."""
        import torch

        with self.surroundings():
            if not self.is_function:
                return self.transform.apply_for_good(checkpoint, list(parents))
            before = checkpoint.model
            with seeded(0, 0), torch.random.fork_rng(), torch.enable_grad():
                torch.manual_seed(0)
                returned = self.transform(checkpoint)
        refuse_unapplied(name_of(self.transform), returned, before)
        model = returned if isinstance(returned, torch.nn.Module) else checkpoint.model
        if hasattr(before, HAS_EDITS) and not any(hasattr(module, HAS_EDITS) for module in model.modules()):
            raise InputError(
                f"{name_of(self.transform)} makes a new model, which outside a sweep would lack the edits of "
                "the transforms before it. Put it first."
            )
        return model.eval()


def refuse_unapplied(name: str, returned: Any, model: Any) -> None:
    """A change that a transform only returns would leave the intact model to be scored under its label."""
    several = returned if isinstance(returned, list | tuple) else [returned]
    if isinstance(returned, Mapping) and not model.state_dict().keys().isdisjoint(returned):
        remedy = "weights. Load them, with checkpoint.model.load_state_dict(...)."
    elif any(hasattr(each, "apply_for_good") for each in several):
        remedy = "another transform. Give that to grid.transform instead."
    elif any(hasattr(each, "place") and hasattr(each, "layer") for each in several):
        remedy = "an Edit. Subclass Transform, and have apply return checkpoint.editing(edit)."
    else:
        return
    raise InputError(f"The transform {name} changes nothing by returning {remedy}")


def given_in(derivation: Derivation) -> GivenTransform:
    if derivation.given is None:
        raise InputError(
            "This checkpoint's transform is known only to the sweep that made it. To score its model again, "
            "save that with save_pretrained, or use a Measure."
        )
    return derivation.given


def with_keys(spec: CheckpointSpec, key_of: Callable[[GivenTransform], str]) -> CheckpointSpec:
    """It has each transform's key in place of the transform."""
    if not (derivation := spec.derivation):
        return spec
    source, *parents = (with_keys(each, key_of) for each in (derivation.source, *derivation.parents))
    key = key_of(given_in(derivation))
    return replace(spec, derivation=Derivation(source, tuple(parents), derivation.description, key))


def name_of(function: Any) -> str:
    named = getattr(function, "func", function)  # A partial has no name of its own.
    return getattr(named, "__name__", type(named).__name__).strip("<>")


def _sketch(value: Any) -> str:
    """It stays the same when a named function is edited, a file is rewritten or a project is moved."""
    if value is None or isinstance(value, Real):
        return f"{value:.12g}" if isinstance(value, Real) else "None"
    if isinstance(value, os.PathLike):
        return "/".join(Path(value).parts[-2:])
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT and value.isprintable():
        return redact(value)
    if isinstance(value, Mapping) and len(value) <= _MOST_ENTRIES:
        shown = {name: "***" if names_a_secret(str(name)) else _sketch(each) for name, each in value.items()}
        return "{" + ", ".join(f"{name}={each}" for name, each in shown.items()) + "}"
    if isinstance(value, list | tuple) and len(value) <= _MOST_ENTRIES:
        return "[" + ", ".join(map(_sketch, value)) + "]"
    if isinstance(value, partial):
        return f"{name_of(value)}({_sketch(dict(enumerate(value.args)) | value.keywords)[1:-1]})"
    if isinstance(spec := getattr(value, "_spec", None), CheckpointSpec):
        return spec.name + _mark_of(spec.origin)
    return _sketch_of_callable(value) if callable(value) else _mark_of(value)


def _sketch_of_callable(function: Any) -> str:
    """A name does not tell apart two lambdas, two closures of one function, or two objects of one class."""
    if (name := name_of(function)) == "lambda":
        return name + _mark_of(function)
    owner = getattr(function, "__self__", function)
    if inspect.isfunction(owner):
        held = [*inspect.getclosurevars(owner).nonlocals.values(), *(owner.__defaults__ or ())]
    else:
        held = list(getattr(owner, "__dict__", {}).values())
    values = [name_of(each) if inspect.isroutine(each) or inspect.isclass(each) else each for each in held]
    return name + _mark_of(values) if values else name


def _mark_of(value: Any) -> str:
    return f"#{digest(Fingerprint().of(value))[:8]}"
