"""Refusing, before any download, a transform that a model's config rules out, or that would hide results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from stepgrid import weights
from stepgrid._support import logger, quiet, reason
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError
from stepgrid.labels import transforms_in
from stepgrid.sweep.planning._stored import Stored
from stepgrid.users_code import Portable


def check_transforms(specs: Sequence[CheckpointSpec], transforms: Mapping[str, Portable]) -> None:
    config_of = cache(_config_of)
    by_model = defaultdict(list)
    for spec in sorted((spec for spec in specs if spec.derivation), key=lambda spec: spec.step):
        by_model[spec.family, spec.size].append(spec)
    for of_model in by_model.values():
        _refuse_mixed_curves(of_model)
        # A model can grow as it trains. A fault of only its earlier steps is left to their cells.
        last = of_model[-1]
        for derivation in last.derivations if config_of(last.intact) else ():
            with transforms[derivation.key].opened() as transform:
                try:
                    getattr(transform, "check", bool)(config_of(last.intact))
                except InputError as error:
                    raise InputError(
                        f"{last.family} cannot be made of {last.intact.model_name}. {error}"
                    ) from None
        _check_parents(of_model, cache(lambda spec: _shapes_of(config_of(spec))))


def _refuse_mixed_curves(specs: Sequence[CheckpointSpec]) -> None:
    first_of_run: dict[int, CheckpointSpec] = {}
    for spec in specs:
        first = first_of_run.setdefault(spec.seed, spec)
        for one, other in zip(first.derivations, spec.derivations, strict=False):
            if one.key != other.key:
                raise InputError(
                    f"{first.name} has the transform {one.description}, but step {spec.step} of that curve "
                    f"has {other.description}. Tell them apart with grid.transform(..., label=...). For a "
                    "choice that changes with the step, give one function of the checkpoint."
                )


def _check_parents(specs: Sequence[CheckpointSpec], shapes_of: Any) -> None:
    """Each of a model's steps is looked at only if its two ends, or their parents, differ."""
    ends = [*specs[0].ingredients[:2], *specs[-1].ingredients[:2], specs[-1].ingredients[-1]]
    if len(specs[-1].ingredients) == 1 or all(shapes_of(each) == shapes_of(ends[0]) for each in ends):
        return
    for own, *parents in (spec.ingredients for spec in specs):
        for parent in parents:
            ours, theirs = shapes_of(own), shapes_of(parent)
            if ours and theirs and ours != theirs:
                name = min(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
                raise InputError(
                    f"{own.name} and {parent.name} cannot be merged, since their weights differ in shape: "
                    f"{name} is {ours.get(name, 'absent')} in one, and {theirs.get(name, 'absent')} in the "
                    "other. Select checkpoints of one shape."
                )


def _config_of(spec: CheckpointSpec) -> Any:
    with quiet():
        return weights.peek_config(spec)


def _shapes_of(config: Any) -> dict[str, list[int]]:
    """Empty if they cannot be told. They are compared again once the weights are there."""
    try:
        return {
            name: list(weight.shape) for name, weight in weights.without_weights(config).named_parameters()
        }
    except Exception as error:  # Each architecture has faults of its own.
        logger.debug("The shapes of a model's weights cannot be told from its config. %s", reason(error))
        return {}


def made_otherwise(specs: Sequence[CheckpointSpec], stored: Stored) -> dict[CheckpointSpec, str]:
    """Each whose stored results are of a transform with other fields or parents, and how that was described.

    An edit to a transform's code or to its files only has its results computed again, as with a task.
    """
    done = stored.shown[(stored.shown["status"] == "done") & (stored.shown["number"] >= 0)]
    found = {}
    for number, source, version in (
        done[["number", "source", "version"]].drop_duplicates().itertuples(index=False)
    ):
        spec = specs[number]
        descriptions = [derivation.description for derivation in spec.derivations]
        is_same = transforms_in(version) == transforms_in(stored.versions.get(spec, ""))
        if descriptions and not is_same and not source.endswith(" + ".join(descriptions)):
            found[spec] = " + ".join(source.split(" + ")[len(spec.parts) :]) or "its files alone"
    return found


def refuse_other_transforms(specs: Sequence[CheckpointSpec], stored: Stored) -> None:
    for spec, earlier in made_otherwise(specs, stored).items():
        now = " + ".join(derivation.description for derivation in spec.derivations)
        raise InputError(
            f"{spec.name} has stored results of {earlier}, which those of {now} would hide. Give this grid a "
            "label of its own, with grid.transform(..., label=...) or, to replace them, give overwrite=True."
        )
