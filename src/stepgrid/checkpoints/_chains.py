"""From checkpoints and some transforms to the transformed checkpoints, each in a family of its own."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from stepgrid._support import named_steps, names_a_secret, redact
from stepgrid.checkpoints._checkpoint import Checkpoint
from stepgrid.checkpoints._given_transforms import GivenTransform, name_of
from stepgrid.checkpoints._spec import CheckpointSpec, Derivation
from stepgrid.errors import InputError
from stepgrid.labels import LABELS, family_label, split_family


class Chain:
    """Transforms that are applied in order.

    Attributes:
        variants: Of each transform, such as one for each `alpha`. Every combination is a family.
    """

    def __init__(self, transforms: Sequence[Any], label: str | None = None) -> None:
        if not transforms:
            raise InputError("Give at least one transform, such as Quantize(bits=4).")
        if label is not None and not (isinstance(label, str) and label.strip()):
            raise InputError(f"A transform's label must be text, not {label!r}.")
        self.variants = [GivenTransform.of(transform).variants() for transform in transforms]
        self._descriptions = {given: given.describe() for variants in self.variants for given in variants}
        self._label = label

    def specs_from(self, specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
        for number, variants in enumerate(self.variants):
            runs = defaultdict(list)
            for spec in sorted(specs, key=lambda spec: spec.step):
                runs[spec.run].append(Checkpoint(spec))
            label = {"transform": self._label} if self._label and not number else {}
            derived = (
                self._derived(spec, runs[spec.run], each, variants, label)
                for each in variants
                for spec in specs
            )
            specs = list(filter(None, derived))
        return list(specs)

    def _derived(
        self,
        spec: CheckpointSpec,
        run: Sequence[Checkpoint],
        given: GivenTransform,
        variants: Sequence[GivenTransform],
        label: Mapping[str, str],
    ) -> CheckpointSpec | None:
        parents = () if given.is_function else given.transform.parents(Checkpoint(spec), tuple(run))
        if parents is None:
            return None
        if not all(isinstance(parent, Checkpoint) for parent in parents):
            raise InputError(
                f"{name_of(given.transform)}.parents must return a list of checkpoints, or None."
            )
        labels = _labels_of(given, parents)
        if self._label:  # Only what tells the variants apart is kept beside it.
            others = [_labels_of(variant, parents) for variant in variants]
            varying = [name for name in labels if any(other.get(name) != labels[name] for other in others)]
            labels = {**label, **{name: labels[name] for name in varying}}
        specs = tuple(parent._unedited_spec() for parent in parents)
        family = _family_with(spec, labels)
        of_run = split_family(spec.intact.family)[1]
        added = {name: value for name, value in split_family(family)[1].items() if name not in of_run}
        return replace(
            spec,
            family=family,
            model_name=family_label(spec.intact.model_name, added),
            derivation=Derivation(spec, specs, self._descriptions[given] + _with(spec, specs), given=given),
        )


def _labels_of(given: GivenTransform, parents: Sequence[Checkpoint]) -> dict[str, str]:
    transform = given.transform
    if given.is_function:
        keywords = getattr(transform, "keywords", {})
        labels = {"transform": name_of(transform), **simple_values(keywords)}
    else:
        labels = transform.labels(parents)
    if not labels or not all(str(name).isidentifier() for name in labels):
        raise InputError(
            f"{name_of(transform)}.labels must return some names and values, such as {{'bits': 4}}."
        )
    return {
        name: f"{value:.12g}" if isinstance(value, float) else str(value) for name, value in labels.items()
    }


def simple_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are fit for a label: numbers and single words."""
    return {
        name: value
        for name, value in values.items()
        if not (name.startswith("_") or names_a_secret(name))
        and (
            isinstance(value, Real)
            or (isinstance(value, str) and value.isidentifier() and redact(value)[:20] == value)
        )
    }


def _family_with(spec: CheckpointSpec, labels: Mapping[str, str]) -> str:
    """A run's own hyperparameters are left as they are. A name that two transforms use gets both values."""
    taken = {*LABELS, "task", *split_family(spec.intact.family)[1]}
    earlier, added = split_family(spec.family)[1], {}
    for name, value in labels.items():
        free = f"transform_{name}" if name in taken else name
        added[free] = f"{earlier[free]}+{value}" if free in earlier else value
    return family_label(spec.family, added)


def _with(spec: CheckpointSpec, parents: Sequence[CheckpointSpec]) -> str:
    if not parents:
        return ""
    if all(parent.run == spec.run for parent in parents):
        return f" with {named_steps((parent.step for parent in parents), len(parents))}"
    return f" with {', '.join(parent.name for parent in parents)}"


def parents_named_in(origin: str) -> list[str]:
    """For each transform that has some."""
    return re.findall(r"\) with (.*?)(?= \+ |$)", origin)
