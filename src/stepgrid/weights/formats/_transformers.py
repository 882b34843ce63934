"""Folders of safetensors or `.bin` files: what `save_pretrained` and accelerate's `save_state` write."""

import re
from collections.abc import Collection
from pathlib import Path

from stepgrid._support import reason
from stepgrid.errors import RunError
from stepgrid.weights import _file_names
from stepgrid.weights.formats._format import Format, State, Weights, is_cut_short, json_in, names_in

ACCELERATES_MARK = "random_states_0.pkl"  # `save_state` writes it last.
# accelerate writes a file for each model that it has prepared.
_ACCELERATES_MODEL = re.compile(r"model(_\d+)?\.safetensors|pytorch_model(_fsdp)?(_\d+)?\.bin")


def repo_names_in(folder: Path) -> list[str]:
    """Its files as the hub would list them, as far as transformers reads them."""
    names = names_in(folder)
    if _file_names.NAMED_TEMPLATES not in names:
        return names
    templates = names_in(folder / _file_names.NAMED_TEMPLATES)
    return [*names, *(f"{_file_names.NAMED_TEMPLATES}/{name}" for name in templates)]


def is_accelerate_state(names: Collection[str]) -> bool:
    return ACCELERATES_MARK in names


class SavedModel(Format):
    writer = "transformers"
    holds_config = True

    def is_recognised(self) -> bool:
        return _file_names.has_weights(self.names)

    def weight_files(self) -> list[str]:
        return _file_names.weight_files(self.names, lambda name: json_in(self.path / name))

    def is_partial(self) -> bool:
        files = self.weight_files()
        is_described = self.location.config or self.location.loader or is_accelerate_state(self.names)
        if not (files and (is_described or _file_names.has_config(self.names))):
            return True
        return not all((self.path / name).exists() and not is_cut_short(self.path / name) for name in files)

    def state(self) -> State:
        return state_of_files({self.path / name: "" for name in self.weight_files()})


class AccelerateState(Format):
    """Unless a config was saved beside a single model, which makes it a `SavedModel`."""

    writer = "accelerate"

    def is_recognised(self) -> bool:
        names = self.names
        count = len(self.weight_files()) if is_accelerate_state(names) else 0
        return count > 1 or (
            count == 1 and not (_file_names.has_config(names) and _file_names.has_weights(names))
        )

    def weight_files(self) -> list[str]:
        return sorted(filter(_ACCELERATES_MODEL.fullmatch, self.names))

    def is_partial(self) -> bool:
        return any(is_cut_short(self.path / name) for name in self.weight_files())

    def state(self) -> State:
        files = [self.path / name for name in self.weight_files()]
        return state_of_files({file: f"{file.stem}." if len(files) > 1 else "" for file in files})


def state_of_files(prefixes: dict[Path, str]) -> State:
    """Of several files, each with what goes before its names."""
    from stepgrid.weights.formats._tensor_files import StoredTensor, tensors_in

    stored: dict[str, StoredTensor] = {}
    for file, prefix in prefixes.items():
        try:
            stored |= {prefix + name: tensor for name, tensor in tensors_in(file).items()}
        except Exception as error:  # A damaged file can make either reader raise anything.
            raise RunError(f"{file} is corrupt or cut short. {reason(error)}") from error

    def read(keys: Collection[str]) -> Weights:
        return {key: stored[key].read() for key in keys}

    return State({key: tuple(tensor.shape) for key, tensor in stored.items()}, read)
