"""A checkpoint's tensors, read one at a time and as they were stored.

safetensors' own reader either maps a file, whose pages then count as the process's memory, or reads a whole
tensor for each slice of it. It cannot read into pinned memory either.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from stepgrid.errors import RunError

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    shape: torch.Size
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return self.shape.numel() * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(self.shape[0])
        offset = self.offset + start * (self.nbytes // self.shape[0])
        return StoredTensor(self.path, offset, torch.Size([stop - start, *self.shape[1:]]), self.dtype).read()

    def read(self, *, pinned: bool = False) -> Tensor:
        content = torch.empty(self.nbytes, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(content.numpy().data) != self.nbytes:
                raise RunError(f"{self.path} changed while it was being read. Run again.")
        return content.view(self.dtype).reshape(self.shape)


def tensors_in(path: Path) -> dict[str, StoredTensor]:
    """By name, from the header of a file of plain weights."""
    return _in_safetensors(path) if path.suffix == ".safetensors" else _in_pickle(path)


def offset_in_pickle(tensor: Tensor) -> int:
    """Of one that torch loaded onto the meta device."""
    storage: Any = tensor.untyped_storage()
    return storage._checkpoint_offset + int(tensor.storage_offset()) * tensor.itemsize


def _in_safetensors(path: Path) -> dict[str, StoredTensor]:
    with safetensors.safe_open(path, "pt", backend="pread") as checked, path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        entries = {name: header[name] for name in checked.offset_keys()}
    return {
        name: StoredTensor(
            path, 8 + length + own["data_offsets"][0], torch.Size(own["shape"]), _DTYPES[own["dtype"]]
        )
        for name, own in entries.items()
    }


def _in_pickle(path: Path) -> dict[str, StoredTensor]:
    found = {}
    for name, tensor in torch.load(path, map_location="meta", weights_only=True).items():
        if not tensor.is_contiguous():
            raise ValueError(f"The values of {name} are not in order.")
        found[name] = StoredTensor(path, offset_in_pickle(tensor), tensor.shape, tensor.dtype)
    return found
