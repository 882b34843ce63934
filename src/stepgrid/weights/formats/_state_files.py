"""A single file that `torch.save` wrote, such as Lightning's."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from stepgrid.errors import InputError, RunError
from stepgrid.weights.formats._format import LIGHTNING_SUFFIX, Format, State, Weights, is_cut_short
from stepgrid.weights.formats._transformers import state_of_files

FILE_SUFFIXES = (".pt", ".pth", ".mdl", LIGHTNING_SUFFIX)

_STEP_KEYS = ("global_step", "global_steps", "step_count", "step", "iter_num", "iteration")


class StateFile(Format):
    writer = "Lightning or torch.save"

    def is_recognised(self) -> bool:
        return self.path.is_file()

    def is_marked_as_whole(self) -> bool:
        """The archive's index is written last."""
        return zipfile.is_zipfile(self.path)

    def is_partial(self) -> bool:
        return is_cut_short(self.path)

    def step(self, in_name: int | None) -> int | None:
        """A name may count epochs, so it must agree with the record, give or take a loop's first step."""
        if self.path.suffix not in FILE_SUFFIXES:
            return in_name
        step = recorded_step(self.path, in_name)
        if self.path.suffix == LIGHTNING_SUFFIX or step is None or in_name is None:
            return step
        if abs(step - in_name) > 1:
            raise InputError(
                f"{self.path} is named as step {in_name}, but records step {step}. If the names are right, "
                "give a template such as 'run/checkpoint_{step}.pt'. If not, rename it."
            )
        return in_name

    def state(self) -> State:
        from stepgrid.weights.formats._tensor_files import read_state_file

        if self.path.suffix == ".safetensors":
            return state_of_files({self.path: ""})
        saved = read_state_file(self.path)
        if isinstance(saved, dict) and isinstance(saved.get("state_dict"), Mapping):
            saved = {**saved.pop("state_dict"), **saved}  # Beside it there may be an average of the weights.
        return state_of(saved, self.path)


def recorded_step(path: Path, otherwise: int | None) -> int | None:
    from stepgrid.weights.formats._tensor_files import read_state_file, values_of

    try:
        saved = read_state_file(path)
    except RunError:
        if otherwise is None:
            raise
        return otherwise  # Its cells will fail, with the reason.
    for step in [saved.get(key) for key in _STEP_KEYS] if isinstance(saved, dict) else []:
        if isinstance(step, int):
            return step
        if step is not None and getattr(step, "shape", None) == ():
            return int(values_of(step, path))
    return otherwise


def state_of(saved: Any, path: Path) -> State:
    """The tensors at any depth of something that `read_state_file` gave."""
    from stepgrid.weights.formats._tensor_files import values_of

    stored = _flattened(saved)

    def read(keys: Collection[str]) -> Weights:
        return {key: values_of(stored[key], path) for key in keys}

    return State({key: tuple(tensor.shape) for key, tensor in stored.items()}, read)


def _flattened(value: Any, key: str = "") -> Weights:
    from torch import Tensor

    if isinstance(value, Mapping):
        parts = (_flattened(inner, f"{key}{name}.") for name, inner in value.items())
        return {name: tensor for part in parts for name, tensor in part.items()}
    return {key.removesuffix("."): value} if isinstance(value, Tensor) else {}
