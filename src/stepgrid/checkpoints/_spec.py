"""What a checkpoint is called and where it is. It is small and immutable, and travels to workers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stepgrid._support import device_name, listing, whole_number
from stepgrid.errors import InputError
from stepgrid.labels import Tokens, step_id, step_name, with_transform
from stepgrid.suites import MULTIBERTS_STEPS, Labels, Run
from stepgrid.weights import Location

Count = int | float | Mapping[str, int | float] | None  # One number, or one for each size.


@dataclass(frozen=True, slots=True)
class Derivation:
    """How a transformed checkpoint is made from another."""

    source: "CheckpointSpec" = field(hash=False)  # The checkpoint before this transform.
    parents: "tuple[CheckpointSpec, ...]" = field(hash=False)  # Those whose weights the transform reads too.
    description: str  # For people. It names the transform's fields and parents, and holds none of its code.
    key: str = ""  # A sweep works it out, and sends workers that in place of `given`.
    given: Any = field(default=None, compare=False, repr=False)  # A `GivenTransform`.


@dataclass(frozen=True, slots=True)
class CheckpointSpec(Location):
    family: str
    size: str
    seed: int
    step: int
    model_name: str  # The same along a run, except in suites that have a repo for each step.
    params: int | None = None
    tokens: int | None = None
    step_unit: int = 1
    masked: bool | None = None  # Known only where the suite says so.
    device: str | None = None
    derivation: Derivation | None = None  # If there is one, the files are those of `intact`.

    @property
    def derivations(self) -> list[Derivation]:
        """In the order in which they are applied."""
        return [*self.derivation.source.derivations, self.derivation] if self.derivation else []

    @property
    def intact(self) -> "CheckpointSpec":
        """As it is before any transform."""
        return self.derivation.source.intact if self.derivation else self

    @property
    def ingredients(self) -> list["CheckpointSpec"]:
        """Every intact checkpoint whose weights go into it, its own first."""
        parents = (parent for derivation in self.derivations for parent in derivation.parents)
        return [self.intact, *(each for parent in parents for each in parent.ingredients)]

    @property
    def transform_keys(self) -> list[str]:
        """Of all transforms that go into it, including its parents'."""
        of_parents = (
            key for each in self.derivations for parent in each.parents for key in parent.transform_keys
        )
        return list(dict.fromkeys([*(derivation.key for derivation in self.derivations), *of_parents]))

    @property
    def origin(self) -> str:
        descriptions = (derivation.description for derivation in self.derivations)
        return " + ".join([super(CheckpointSpec, self).origin, *descriptions])

    def version_from(self, of_ingredients: Iterator[str]) -> str:
        """Given the version of each of its `ingredients`."""
        version = next(of_ingredients)
        for derivation in self.derivations:
            of_parents = [parent.version_from(of_ingredients) for parent in derivation.parents]
            version = with_transform(version, derivation.key, of_parents)
        return version

    @property
    def labels(self) -> Labels:
        return self.family, self.size, self.seed, self.step

    @property
    def run(self) -> Run:
        return self.family, self.size, self.seed

    @property
    def name(self) -> str:
        """Such as pythia/14m/seed0/step1000."""
        return step_name(*self.labels)

    @property
    def id(self) -> str:
        """What keys and stored results call it."""
        return step_id(*self.labels)

    def is_at(self, steps: int | range) -> bool:
        if isinstance(steps, int):
            return steps in (self.step, self.short_step)
        return (self.short_step if _is_in_short_unit(steps, self.step_unit) else self.step) in steps

    @property
    def short_step(self) -> int:
        """The step as the publisher's names give it."""
        return self.step // self.step_unit


def intact_specs(specs: Iterable[CheckpointSpec]) -> list[CheckpointSpec]:
    """All whose files these need, each once."""
    return list(dict.fromkeys(each for spec in specs for each in spec.ingredients))


def how_to_run(device: str | None, clean_cache: bool, trust_remote_code: bool) -> dict[str, Any]:
    """The fields that all of a grid's checkpoints share, checked."""
    return {
        "device": device_name(device),
        "clean_cache": bool(clean_cache),
        "trust_remote_code": bool(trust_remote_code),
    }


def with_counts(
    specs: Sequence[CheckpointSpec], params: Count, tokens_per_step: Count
) -> list[CheckpointSpec]:
    sizes = list(dict.fromkeys(spec.size for spec in specs))
    if params is not None and not isinstance(params, Mapping) and len(sizes) > 1:
        raise InputError(
            f"params is one number, but the grid has the sizes {listing(sizes)}. "
            f"Give one for each, as in params={{{sizes[0]!r}: 14e6, ...}} or --params {sizes[0]}=14e6."
        )
    parameters = _by_size("params", params, sizes)
    tokens = _by_size("tokens_per_step", tokens_per_step, sizes)
    if parameters:
        specs = [replace(spec, params=parameters[spec.size]) for spec in specs]
    if tokens:
        specs = [replace(spec, tokens=tokens[spec.size] * spec.step) for spec in specs]
    return list(specs)


def _by_size(name: str, count: Count, sizes: Sequence[str]) -> dict[str, int]:
    if count is None:
        return {}
    if not isinstance(count, Mapping):
        return dict.fromkeys(sizes, whole_number(name, count, least=1))
    given = {str(size): value for size, value in count.items()}
    if missing := [size for size in sizes if size not in given]:
        raise InputError(
            f"{name} has no number for the size {listing(missing)}. Give one for each of {listing(sizes)}."
        )
    return {size: whole_number(f"{name}[{size!r}]", given[size], least=1) for size in sizes}


def in_two_stages(selectors: Mapping[str, Any], tokens: Tokens) -> tuple[dict[str, Any], dict[str, Any]]:
    """The selectors to apply before a grid's tokens are counted, and those to apply after."""
    if tokens is None:
        return dict(selectors), {}
    return {**selectors, "step": None}, {"step": selectors.get("step"), "tokens": tokens}


def _is_in_short_unit(rule: range, unit: int) -> bool:
    """MultiBERTs' steps may be given in thousands, of which there are 2,000. The first true step is 20,000.

    So "..2000" is in thousands and "..10000" is not, whichever steps the grid has been narrowed to.
    """
    highest = max(rule[0], rule[-1]) if rule else 0
    if unit == 1 or highest * unit <= MULTIBERTS_STEPS[-1]:
        return True
    # With a stride or a start of its own, a range that ends before the first true step can mean no other.
    return highest < MULTIBERTS_STEPS[1] and (rule.start > 0 or rule.step != 1)
