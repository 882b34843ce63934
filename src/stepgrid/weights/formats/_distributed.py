"""A folder from torch.distributed.checkpoint (DCP), as FSDP writes it, and torchtitan's names for a Llama."""

import math
import warnings
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from stepgrid._support import listing, reason
from stepgrid.errors import InputError, RunError
from stepgrid.weights.formats._format import (
    LIGHTNING_SUFFIX,
    Format,
    State,
    Weights,
    files_under,
    is_cut_short,
    names_in,
    split_by_group,
)
from stepgrid.weights.formats._state_files import recorded_step

METADATA = ".metadata"  # It is written after the shards.
_LIGHTNINGS_REST = "meta.pt"  # All but the tensors. It is written after those.

_TORCHTITANS_NAMES = {
    "tok_embeddings": "model.embed_tokens",
    "layers.#.attention_norm": "model.layers.#.input_layernorm",
    **{f"layers.#.attention.w{part}": f"model.layers.#.self_attn.{part}_proj" for part in "qkvo"},
    "layers.#.ffn_norm": "model.layers.#.post_attention_layernorm",
    "layers.#.feed_forward.w1": "model.layers.#.mlp.gate_proj",
    "layers.#.feed_forward.w2": "model.layers.#.mlp.down_proj",
    "layers.#.feed_forward.w3": "model.layers.#.mlp.up_proj",
    "norm": "model.norm",
    "output": "lm_head",
    "lm_head": "lm_head",
}


class DistributedCheckpoint(Format):
    writer = "torch.distributed.checkpoint"
    own_name = "layers.0.attention.wo.weight"  # torchtitan's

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
        places: dict[str, tuple[_Shards, str]] = {}  # Where each weight is, and its key there.
        for folder in self.folders:
            shards = _Shards(folder)
            prefix = f"{folder.name}." if len(self.folders) > 1 else ""
            places |= {prefix + key.removeprefix("state_dict."): (shards, key) for key in shards.entries}

        def read(names: Collection[str]) -> Weights:
            [shards] = {places[name][0] for name in names}
            tensors = shards.read([places[name][1] for name in names])
            return {name: tensors[places[name][1]] for name in names}

        return State({name: tuple(shards.entries[key].size) for name, (shards, key) in places.items()}, read)

    def translated(self, weights: Weights, config: Any) -> Weights:
        if config.model_type != "llama":
            raise InputError(
                f"{self.path} has torchtitan's names, and of its models only Llama can be loaded as it "
                "stands. Convert it with torchtitan's convert_to_hf.py, or give a function that loads it "
                "with load=."
            )
        weights = self.renamed(_unfused(weights, config), _TORCHTITANS_NAMES)
        # torchtitan rotates neighbouring rows of a head together. transformers pairs the head's two halves.
        for name in [name for name in weights if ".q_proj." in name or ".k_proj." in name]:
            pairs = weights[name].unflatten(0, (-1, config.head_dim // 2, 2))
            weights[name] = pairs.transpose(1, 2).flatten(0, 2)
        return weights


def _unfused(weights: Weights, config: Any) -> Weights:
    """Later torchtitan joins the three matrices of attention, and two of the feed-forward layer."""
    apart: Weights = {}
    for key, tensor in weights.items():
        key = key.replace(".qkv_linear.", ".")
        if ".wqkv." in key:
            for name, part in split_by_group(tensor, config).items():
                apart[key.replace("wqkv", f"w{name}")] = part
        elif ".w13." in key:
            apart[key.replace("w13", "w1")], apart[key.replace("w13", "w3")] = tensor.unbind(0)
        elif key != "freqs_cis":  # Early releases saved their rotary table.
            apart[key] = tensor
    return apart


class _Shards:
    """Only tensors are asked for, since torch would unpickle any other entry with no restriction."""

    def __init__(self, folder: Path) -> None:
        from torch.distributed.checkpoint import TensorStorageMetadata

        from stepgrid.weights.formats._tensor_files import read_dcp_metadata

        self._folder, self._metadata = folder, read_dcp_metadata(folder / METADATA)
        entries = self._metadata.state_dict_metadata.items()
        self.entries = {key: entry for key, entry in entries if isinstance(entry, TensorStorageMetadata)}

    def read(self, keys: Collection[str]) -> Weights:
        import torch
        from torch.distributed import checkpoint as dcp

        metadata = self._metadata

        class Reader(dcp.FileSystemReader):
            def read_metadata(self, *arguments: Any, **options: Any) -> Any:
                return metadata

        self._check_whole(set(keys))
        entries = [(key, self.entries[key]) for key in keys]
        tensors = {key: torch.empty(entry.size, dtype=entry.properties.dtype) for key, entry in entries}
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
