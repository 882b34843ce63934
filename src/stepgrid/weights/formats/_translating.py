"""The steps that take a trainer's weights and settings to transformers'."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgrid._support import listing
from stepgrid.errors import RunError
from stepgrid.weights.formats._format import Weights

if TYPE_CHECKING:
    from torch import Tensor


def renamed(weights: Weights, names: Mapping[str, str], source: Path) -> Weights:
    """`names` gives transformers' name of each of the trainer's modules. In both, # is a layer's number."""
    found, unknown = {}, []
    for key, tensor in weights.items():
        module, _, kind = key.rpartition(".")
        layer = re.search(r"(?<=\.)\d+(?=\.)", module)
        if name := names.get(module.replace(f".{layer[0]}.", ".#.", 1) if layer else module):
            found[f"{name.replace('#', layer[0]) if layer else name}.{kind}"] = tensor
        else:
            unknown.append(key)
    if unknown:
        raise RunError(
            f"{source} has unknown weights: {listing(sorted(unknown))}. Give a function that loads it with "
            "load=."
        )
    return found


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
