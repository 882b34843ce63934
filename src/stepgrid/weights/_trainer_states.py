"""A model's weights out of a trainer's whole state: a Lightning file, or a torch DCP folder.

Both also hold the optimizer, and keep the model under a name of the trainer's choosing, such as `model.`.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepgrid._support import listing, reason
from stepgrid.errors import InputError, RunError
from stepgrid.weights import _formats, _pickles
from stepgrid.weights._wrappers import unwrapped

_STEP_KEYS = ("global_step", "iter_num", "step")
_NOT_WEIGHTS = re.compile(r"(optim|(lr_)?scheduler|dataloader|train_state)\w*\.")


def step_in_state_file(path: Path) -> int | None:
    saved = _pickles.read_state_file(path)
    steps = [saved.get(key) for key in _STEP_KEYS] if isinstance(saved, dict) else []
    return next((step for step in steps if isinstance(step, int)), None)


def read_weights(source: Path, expected: Collection[str]) -> dict[str, Tensor]:
    """The model's tensors, under transformers' names. `expected` are the names that the model has."""
    if source.is_file():
        saved = _pickles.read_state_file(source)
        is_lightning = isinstance(saved, dict) and "state_dict" in saved
        stored = _flattened(saved["state_dict"] if is_lightning else saved)
        keys = _keys_of(source, stored, expected)
        return {name: _pickles.values_of(stored[key], source) for name, key in keys.items()}
    return _read_dcp(_formats.dcp_folder(source) or source, expected)


def _flattened(value: Any, key: str = "") -> dict[str, Tensor]:
    if isinstance(value, Mapping):
        parts = (_flattened(inner, f"{key}{name}.") for name, inner in value.items())
        return {name: tensor for part in parts for name, tensor in part.items()}
    return {key.removesuffix("."): value} if isinstance(value, Tensor) else {}


def _keys_of(source: Path, stored: Collection[str], expected: Collection[str]) -> dict[str, str]:
    """The key under which each weight is stored. The model is wherever most of its names are found."""
    plain = {unwrapped(key): key for key in stored if not _NOT_WEIGHTS.match(key)}
    found = Counter(
        key[: start.end()]
        for key in plain
        for start in re.finditer(r"^|\.", key)
        if key[start.end() :] in expected
    )
    most = max(found.values(), default=0)
    if 2 * most < len(expected):
        raise InputError(
            f"The weights in {source} are called {listing(sorted(plain), 3) or 'nothing'}, but transformers "
            f"calls those of its config {listing(sorted(expected), 3)}. Check the config or, if the model "
            "is not one of transformers', give a load function."
        )
    prefixes = [prefix for prefix, count in found.items() if count == most]
    if len(prefixes) > 1:
        raise InputError(
            f"{source} holds several models, under {listing(map(repr, prefixes))}. "
            "Give a load function that picks one."
        )
    return {
        name.removeprefix(prefixes[0]): key for name, key in plain.items() if name.startswith(prefixes[0])
    }


def _read_dcp(folder: Path, expected: Collection[str]) -> dict[str, Tensor]:
    """Only tensors are asked for, since torch would unpickle any other entry with no restriction."""
    from torch.distributed import checkpoint as dcp

    metadata = _pickles.read_dcp_metadata(folder / _formats.DCP_METADATA)

    class Reader(dcp.FileSystemReader):
        def read_metadata(self, *arguments: Any, **options: Any) -> Any:
            return metadata

    entries = {
        key: entry
        for key, entry in metadata.state_dict_metadata.items()
        if isinstance(entry, dcp.TensorStorageMetadata)
    }
    keys = _keys_of(folder, entries, expected)
    _check_shards(folder, metadata, keys.values())
    tensors = {
        key: torch.empty(entries[key].size, dtype=entries[key].properties.dtype) for key in keys.values()
    }
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That there is one process.
            dcp.load(tensors, storage_reader=Reader(folder), no_dist=True)
    except dcp.CheckpointException as failure:
        [(error, _)] = failure.failures.values()
        raise RunError(f"{folder} is corrupt or cut short. {reason(error)}") from None
    return {name: tensors[key] for name, key in keys.items()}


def _check_shards(folder: Path, metadata: Any, keys: Collection[str]) -> None:
    """torch would leave the part of a tensor that no shard has as it found it in memory."""
    needed = {place.relative_path for index, place in metadata.storage_data.items() if index.fqn in keys}
    if missing := needed - set(_formats.files_under(folder)):
        raise RunError(f"{folder} lacks {listing(sorted(missing))}. Gather every process's shards there.")
    for key in keys:
        entry = metadata.state_dict_metadata[key]
        if sum(math.prod(chunk.sizes) for chunk in entry.chunks) < math.prod(entry.size):
            raise RunError(f"{folder} holds only a part of {key}. Save it again from every process.")
