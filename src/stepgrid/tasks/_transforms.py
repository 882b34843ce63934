"""Transforms that are ready to apply: prepared and keyed as tasks are, and sent once to each worker."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stepgrid.checkpoints import CheckpointSpec, Derivation, GivenTransform, name_of, with_keys
from stepgrid.runtime import SharedModel, TransformedModel, refusing_patches
from stepgrid.tasks._keys import files_of, key_of_function, key_of_transform
from stepgrid.transforms import apply_transform, prepared_copy
from stepgrid.users_code import Portable, following_reads

if TYPE_CHECKING:
    import torch

Held = Callable[[CheckpointSpec], SharedModel]  # It gives an intact checkpoint that the worker holds.


class PreparedTransforms:
    """Those of one sweep. Each is prepared when it is first met, which must be before any job is sent."""

    def __init__(self) -> None:
        self.by_key: dict[str, Portable] = {}
        self.files: dict[str, list[Path]] = {}  # Those that each one's fields name.
        self._keys: dict[GivenTransform, str] = {}

    def keyed(self, specs: Iterable[CheckpointSpec]) -> list[CheckpointSpec]:
        return [with_keys(spec, self.key_of) for spec in specs]

    def key_of(self, given: GivenTransform) -> str:
        if given not in self._keys:
            with given.surroundings(), refusing_patches():
                transform = given.transform if given.is_function else prepared_copy(given.transform)
                key, code = (key_of_function if given.is_function else key_of_transform)(transform)
                self.by_key[key] = Portable(transform, name_of(transform), code)
                self.files[key] = [] if given.is_function else files_of(transform)
            self._keys[given] = key
        return self._keys[given]


def transformed(
    spec: CheckpointSpec, intact: SharedModel, transforms: Mapping[str, Portable], held: Held
) -> TransformedModel:
    """Nothing is loaded or applied until the model is used."""

    def apply_all(shared: TransformedModel, afterwards: ExitStack) -> None:
        for derivation in spec.derivations:
            portable, key = transforms[derivation.key], derivation.key
            parents = partial(_weights_of_parents, derivation, transforms, held)
            with (
                portable.opened() as transform,
                following_reads(key, transform, mentioned=portable.code.files),
            ):
                apply_transform(transform, key, shared, parents, afterwards)

    return TransformedModel(spec, intact, apply_all)


def _weights_of_parents(
    derivation: Derivation, transforms: Mapping[str, Portable], held: Held
) -> Iterator[Mapping[str, "torch.Tensor"]]:
    for parent in derivation.parents:
        intact = held(parent.intact).in_memory()
        if not parent.derivation:
            yield intact.weights_by_name()
            continue
        with closing(transformed(parent, intact, transforms, held)) as model:
            yield model.weights_by_name()
