"""What every format can say of a checkpoint. Only reading what a file holds imports torch."""

import json
import os
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from stepgrid._support import listing
from stepgrid.errors import InputError, RunError
from stepgrid.weights._location import Location
from stepgrid.weights.formats._which_model import keys_of_model, unwrapped

if TYPE_CHECKING:
    from torch import Tensor


LIGHTNING_SUFFIX = ".ckpt"
Weights: TypeAlias = dict[str, "Tensor"]


class State(NamedTuple):
    """All the tensors that a trainer saved, of which only those asked for are read."""

    shapes: Mapping[str, tuple[int, ...]]
    read: Callable[[Collection[str]], Weights]


class Format(ABC):
    """One checkpoint on disk, taken to be of this format."""

    writer: str  # For messages.
    holds_config = False  # Whether the config is read from the files that are loaded, and so need not travel.
    may_use_config_near = True  # Whether a config.json in it, or in its run's folder, describes it.
    own_name = ""  # Where weights may not have transformers' names: one that the trainer gives to a weight.

    def __init__(self, location: Location) -> None:
        self.location, self.path = location, location.path

    @property
    def names(self) -> list[str]:
        return names_in(self.path)

    @abstractmethod
    def is_recognised(self) -> bool:
        """By the names of its files, even while they are being written."""

    def weight_files(self) -> list[str]:
        """As paths within its folder. A format of folders must list them: they make the version."""
        return []

    def is_marked_as_whole(self) -> bool:
        """Whether what its trainer writes last is there."""
        return False

    @abstractmethod
    def is_partial(self) -> bool:
        """Whether something is plainly missing."""

    def step(self, in_name: int | None) -> int | None:
        """As its trainer recorded it. `in_name` is the one that its name gives."""
        return in_name

    def config(self) -> dict[str, Any] | None:
        """The fields of a transformers config, if its trainer recorded what model it is."""
        return None

    @abstractmethod
    def state(self) -> State: ...

    def translated(self, weights: Weights, config: Any) -> Weights:
        """From the trainer's names and layout to transformers'."""
        return weights

    def weights(self, config: Any, expected: Collection[str]) -> Weights:
        """The model's, as transformers has them. `expected` are the names that it gives them."""
        state = self.state()
        keys = self.keys_of_model(state, config, expected)
        stored = state.read(keys.values())
        weights = {name: stored[key] for name, key in keys.items()}
        return self.translated(weights, config) if self.own_name in weights else weights

    def keys_of_model(self, state: State, config: Any, expected: Collection[str]) -> dict[str, str]:
        names = (f".{unwrapped(key)}" for key in state.shapes)
        has_own_names = self.own_name and any(name.endswith(f".{self.own_name}") for name in names)
        return keys_of_model(
            self.path,
            state.shapes,
            [self.own_name] if has_own_names else expected,
            getattr(config.get_text_config(), "vocab_size", None),
            self.location.model_key,
        )

    def renamed(self, weights: Weights, names: Mapping[str, str]) -> Weights:
        """`names` gives transformers' name of each of the trainer's modules. # is a layer's number."""
        found, unknown = {}, []
        for key, tensor in weights.items():
            module, _, kind = key.rpartition(".")
            layer = re.search(r"(?<=\.)\d+(?=\.)", module)
            number = layer[0] if layer else "#"
            if name := names.get(module.replace(f".{number}.", ".#.", 1)):
                found[f"{name.replace('#', number)}.{kind}"] = tensor
            else:
                unknown.append(key)
        if unknown:
            raise RunError(
                f"{self.path} has unknown weights: {listing(sorted(unknown))}. Give a function that loads it "
                "with load=."
            )
        return found

    def unchecked(self, what: str, conversion: str) -> InputError:
        """For a model that could be loaded only on trust."""
        return InputError(
            f"{self.path} was written by {self.writer}, and has {what}, which stepgrid cannot load as it "
            f"was trained. {conversion}, or give a function that loads it with load=."
        )


def split_by_group(fused: "Tensor", config: Any) -> "dict[str, Tensor]":
    """From rows in which each group of heads has its queries, then its key, and then its value."""
    groups, rest = config.num_key_value_heads, fused.shape[1:]
    queries = config.num_attention_heads // groups
    parts = fused.reshape(groups, queries + 2, -1, *rest).split([queries, 1, 1], dim=1)
    return {name: part.reshape(-1, *rest) for name, part in zip("qkv", parts, strict=True)}


def unexpected_settings(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> list[str]:
    """Those that are not as in `usual`. One that it lacks, as from a later release, must be switched off."""
    return [
        f"{name}={value!r}"
        for name, value in settings.items()
        if (value != usual[name] if name in usual else value)
    ]


def names_in(folder: Path) -> list[str]:
    """There are none if it is a file, or has gone."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (several times faster)
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(folder: Path) -> list[str]:
    """At any depth, as paths within the folder."""
    return sorted(
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if "__pycache__" not in parent
    )


def json_in(path: Path) -> dict[str, Any]:
    """It is empty if the file is missing or half written."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def is_cut_short(path: Path) -> bool:
    """Whether a file of tensors starts as it should but ends too soon."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(9)
        if path.suffix != ".safetensors":
            return size < 9 or (start.startswith(b"PK") and not zipfile.is_zipfile(path))
        length = int.from_bytes(start[:8], "little")
        if start[8:] != b"{" or size < 8 + length:
            return size < 9 or start[8:] == b"{"
        try:
            header = json.loads(b"{" + file.read(length - 1))
        except ValueError:
            return False
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return size < 8 + length + max(ends, default=0)
