"""A tree of tensors and plain values as one safetensors file, so that resuming unpickles nothing."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from stepgrid._support import reason
from stepgrid.errors import RunError


def save(tree: Any, path: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, torch.Tensor):
            # A copy, since safetensors refuses views that share memory.
            tensors[name := str(len(tensors))] = node.cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(node, dict):  # as pairs, since JSON would turn whole-number keys into text
            return {"pairs": [[key, encode(value)] for key, value in node.items()]}
        return [encode(part) for part in node] if isinstance(node, list | tuple) else node

    outline = bytearray(json.dumps(encode(tree)).encode())
    save_file(tensors | {"outline": torch.frombuffer(outline, dtype=torch.uint8)}, path)


def load(path: Path) -> Any:
    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return [decode(part) for part in node] if isinstance(node, list) else node
        if "tensor" in node:
            return tensors.pop(node["tensor"]).clone()  # so that nothing keeps the file mapped
        return {key: decode(value) for key, value in node["pairs"]}

    try:
        tensors = load_file(path)
        return decode(json.loads(tensors["outline"].numpy().tobytes()))
    except (SafetensorError, KeyError, ValueError) as error:
        raise RunError(
            f"{path} is damaged, so the run cannot be resumed ({reason(error)}). Its checkpoints can be "
            "evaluated; to train again, use a new folder."
        ) from error
