"""A folder from torch.distributed.checkpoint (DCP), as torchtitan, FSDP and Lightning's shards are saved."""

import math
import warnings
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from stepgrid._support import listing, reason
from stepgrid.errors import RunError
from stepgrid.weights.formats import _torchtitan
from stepgrid.weights.formats._format import (
    LIGHTNING_SUFFIX,
    Format,
    State,
    Weights,
    files_under,
    is_cut_short,
    names_in,
)
from stepgrid.weights.formats._state_files import recorded_step

METADATA = ".metadata"  # It is written after the shards.
_LIGHTNINGS_REST = "meta.pt"  # All but the tensors. It is written after those.


class DistributedCheckpoint(Format):
    writer = "torch.distributed.checkpoint"
    own_name = _torchtitan.OWN_NAME

    @cached_property
    def folders(self) -> list[Path]:
        """Where its shards are. OLMo-core nests them, and accelerate has a folder for each model."""
        nested = [name for name in self.names if name.startswith(("model_and_optim", "pytorch_model_fsdp"))]
        candidates = [self.path / name for name in sorted(nested)] or [self.path]
        return [
            folder
            for folder in candidates
            if any(name == METADATA or name.endswith(".distcp") for name in names_in(folder))
        ]

    def is_recognised(self) -> bool:
        return bool(self.folders)

    def weight_files(self) -> list[str]:
        files = (folder / name for folder in self.folders for name in files_under(folder))
        return [file.relative_to(self.path).as_posix() for file in files]

    def is_marked_as_whole(self) -> bool:
        """The Trainer and accelerate go on to write an optimizer after their nested folder."""
        return self.folders == [self.path] and not self.is_partial()

    def is_partial(self) -> bool:
        rest = self.path / _LIGHTNINGS_REST
        if self.path.suffix == LIGHTNING_SUFFIX and (not rest.exists() or is_cut_short(rest)):
            return True
        return not all((folder / METADATA).exists() for folder in self.folders)

    def step(self, in_name: int | None) -> int | None:
        if self.path.suffix == LIGHTNING_SUFFIX or _LIGHTNINGS_REST in self.names:
            return recorded_step(self.path / _LIGHTNINGS_REST, in_name)
        return in_name

    def state(self) -> State:
        shards = {f"{own.name}." if len(self.folders) > 1 else "": _Shards(own) for own in self.folders}
        places = {
            prefix + key.removeprefix("state_dict."): (own, key)
            for prefix, own in shards.items()
            for key in own.entries
        }

        def read(keys: Collection[str]) -> Weights:
            [own] = {places[key][0] for key in keys}
            tensors = own.read([places[key][1] for key in keys])
            return {key: tensors[places[key][1]] for key in keys}

        return State({name: tuple(own.entries[key].size) for name, (own, key) in places.items()}, read)

    def translated(self, weights: Weights, config: Any) -> Weights:
        return _torchtitan.from_torchtitan(weights, config, self.path)


class _Shards:
    """Only tensors are asked for, since torch would unpickle any other entry with no restriction."""

    def __init__(self, folder: Path) -> None:
        from torch.distributed.checkpoint import TensorStorageMetadata

        from stepgrid.weights.formats._tensor_files import read_dcp_metadata

        self._folder, self._metadata = folder, read_dcp_metadata(folder / METADATA)
        entries = self._metadata.state_dict_metadata
        self.entries = {key: own for key, own in entries.items() if isinstance(own, TensorStorageMetadata)}

    def read(self, keys: Collection[str]) -> Weights:
        import torch
        from torch.distributed import checkpoint as dcp

        metadata = self._metadata

        class Reader(dcp.FileSystemReader):
            def read_metadata(self, *arguments: Any, **options: Any) -> Any:
                return metadata

        self._check_whole(set(keys))
        entries = {key: self.entries[key] for key in keys}
        tensors = {key: torch.empty(own.size, dtype=own.properties.dtype) for key, own in entries.items()}
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # That there is one process.
                dcp.load(tensors, storage_reader=Reader(self._folder), no_dist=True)
        except dcp.CheckpointException as failure:
            [(error, _)] = failure.failures.values()
            raise RunError(f"{self._folder} is corrupt or cut short. {reason(error)}") from None
        return tensors

    def _check_whole(self, keys: set[str]) -> None:
        """torch would leave the part of a tensor that no shard has as it found it in memory."""
        folder, places = self._folder, self._metadata.storage_data
        needed = {place.relative_path for index, place in places.items() if index.fqn in keys}
        if missing := needed - set(files_under(folder)):
            raise RunError(f"{folder} lacks {listing(sorted(missing))}. Gather every process's shards there.")
        for key in keys:
            entry = self.entries[key]
            if sum(math.prod(chunk.sizes) for chunk in entry.chunks) < math.prod(entry.size):
                raise RunError(f"{folder} holds only a part of {key}. Save it again from every process.")
