"""DeepSpeed's folders. Under ZeRO-3, each process saves a slice of every weight, in one flat vector."""

import math
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from stepgrid.errors import InputError, RunError
from stepgrid.labels import STEP_NAME
from stepgrid.weights.formats._format import LIGHTNING_SUFFIX, Format, State, Weights, is_cut_short, names_in
from stepgrid.weights.formats._state_files import recorded_step, state_of
from stepgrid.weights.formats._transformers import is_accelerate_state

if TYPE_CHECKING:
    from torch import Tensor


_WHOLE_MODEL = "mp_rank_00_model_states.pt"  # Up to ZeRO-2.
_SHARD = re.compile(r"(?:bf16_)?zero_pp_rank_(?P<rank>\d+)_mp_rank_00_(?P<part>model|optim)_states\.pt")
_SPLIT_LAYERS = re.compile(r"mp_rank_\d+(_\d+)*|.*mp_rank_(?!00)\d+_model_states\.pt|layer_\d+.*_states\.pt")

Slices = list[tuple["Tensor", Path]]  # Of one weight, in order. Each is yet to be read from its file.


class DeepSpeed(Format):
    writer = "DeepSpeed"

    @cached_property
    def folder(self) -> Path:
        """The Trainer, accelerate and Lightning nest it in their own checkpoint, where `latest` names it."""
        names = self.names
        is_in_checkpoint = "trainer_state.json" in names or is_accelerate_state(names)
        is_named_as_one = STEP_NAME.fullmatch(self.path.name) or self.path.suffix == LIGHTNING_SUFFIX
        if "latest" in names and (is_in_checkpoint or is_named_as_one):
            return self.path / Path((self.path / "latest").read_text().strip()).name
        return self.path

    def is_recognised(self) -> bool:
        return any(name == _WHOLE_MODEL or _SHARD.fullmatch(name) for name in names_in(self.folder))

    def weight_files(self) -> list[str]:
        shards = self._shards("model")
        files = [*shards, *self._shards("optim")] if shards else [self.folder / _WHOLE_MODEL]
        pointer = [] if self.folder == self.path else ["latest"]
        return [*pointer, *(file.relative_to(self.path).as_posix() for file in files)]

    def is_partial(self) -> bool:
        if self._shards("model") and len(self._shards("model")) != len(self._shards("optim")):
            return True
        files = [self.path / name for name in self.weight_files() if name != "latest"]
        return not all(file.exists() and not is_cut_short(file) for file in files)

    def step(self, in_name: int | None) -> int | None:
        first = next(iter(self._shards("model")), self.folder / _WHOLE_MODEL)
        return recorded_step(first, None) if in_name is None else in_name

    def state(self) -> State:
        from stepgrid.weights.formats._tensor_files import read_state_file

        try:
            if self._shards("model"):
                return self._joined_state()
            return state_of(read_state_file(self.folder / _WHOLE_MODEL)["module"], self.folder / _WHOLE_MODEL)
        except (KeyError, TypeError) as error:
            raise RunError(
                f"{self.folder} lacks {error}, which DeepSpeed saves. Convert it with its zero_to_fp32.py."
            ) from None

    def _joined_state(self) -> State:
        import torch

        from stepgrid.weights.formats._tensor_files import read_state_file, values_of

        models = {file: read_state_file(file) for file in self._shards("model")}
        first_file, first = next(iter(models.items()))
        shapes = {name: shape for group in first["param_shapes"] for name, shape in group.items()}
        slices = dict(self._trained_slices(first["param_shapes"]))
        for name, shape in (first.get("frozen_param_shapes") or {}).items():
            shapes[name] = shape
            slices[name] = [(saved["frozen_param_fragments"][name], file) for file, saved in models.items()]
        for name in first["module"].keys() & set(first["buffer_names"]):
            shapes[name], slices[name] = first["module"][name].shape, [(first["module"][name], first_file)]
        for name, tied_to in first["shared_params"].items():
            if tied_to in shapes:
                shapes[name], slices[name] = shapes[tied_to], slices[tied_to]

        def read(keys: Collection[str]) -> Weights:
            padded = ((key, torch.cat([values_of(*part).flatten() for part in slices[key]])) for key in keys)
            return {key: values[: math.prod(shapes[key])].view(shapes[key]) for key, values in padded}

        return State({name: tuple(shape) for name, shape in shapes.items()}, read)

    def _trained_slices(self, groups: list[dict[str, Any]]) -> Iterator[tuple[str, Slices]]:
        """The optimizer keeps them in float32. Each process has an equal share, and the last is padded."""
        from stepgrid.weights.formats._tensor_files import read_state_file

        optimizers = {file: read_state_file(file)["optimizer_state_dict"] for file in self._shards("optim")}
        counts = {state["partition_count"] for state in optimizers.values()} | {len(self._shards("model"))}
        if counts != {len(optimizers)}:
            raise RunError(
                f"{self.folder} has the shards of {len(optimizers)} of DeepSpeed's {max(counts)} processes. "
                "Gather every process's shards there."
            )
        # A large group is saved as several vectors, but no weight is split between two.
        vectors = iter(zip(*(state["fp32_flat_groups"] for state in optimizers.values()), strict=True))
        rest: tuple[Tensor, ...] = ()
        for name, shape in (weight for group in groups for weight in group.items()):
            share = math.ceil(math.prod(shape) / len(optimizers))
            if share and not (rest and len(rest[0])):
                rest = next(vectors, ())
            if not rest or len(rest[0]) < share:
                raise RunError(f"The shards in {self.folder} do not hold all of {name}. They are corrupt.")
            yield name, [(vector[:share], file) for vector, file in zip(rest, optimizers, strict=True)]
            rest = tuple(vector[share:] for vector in rest)
        if len(rest[0]) or next(vectors, None):
            raise RunError(f"The shards in {self.folder} hold more than its weights. They are corrupt.")

    def _shards(self, part: str) -> list[Path]:
        matches = filter(None, map(_SHARD.fullmatch, names_in(self.folder)))
        by_rank = sorted((int(match["rank"]), match[0]) for match in matches if match["part"] == part)
        return [self.folder / name for _, name in by_rank]


class ModelParallel(DeepSpeed):
    """Each layer is cut among processes, in ways that only the training code knows."""

    writer = "Megatron or DeepSpeed"

    def is_recognised(self) -> bool:
        return any(map(_SPLIT_LAYERS.fullmatch, names_in(self.folder)))

    def is_partial(self) -> bool:
        return False

    def step(self, in_name: int | None) -> int | None:
        return in_name

    def config(self) -> NoReturn:
        raise InputError(
            f"{self.path} was written by Megatron or DeepSpeed with its layers cut among processes, which "
            "stepgrid cannot join. Give a load function, or run its conversion script and save the "
            "transformers model with save_pretrained as checkpoint-N."
        )

    def state(self) -> NoReturn:
        self.config()
