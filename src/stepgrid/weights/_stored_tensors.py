"""A checkpoint's tensors, read one at a time and as they were stored.

safetensors' own reader either maps a file, whose pages then count as the process's memory, or reads a whole
tensor for each slice of it. It cannot read into pinned memory either.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.weights._fetch import Fetched
from stepgrid.weights._formats import Format, weight_format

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


def stored_tensors(fetched: Fetched) -> dict[str, StoredTensor] | None:
    """By name, from the files' headers. None unless it is plain weights and a config, as transformers saves.

    Whatever is wrong with a file is for the usual way of loading to explain.
    """
    location, part = fetched.location, fetched.parts["model"]
    is_usual = not (location.base or location.trust_remote_code or location.config)
    if not (is_usual and "config.json" in part.hashes and weight_format(location) is Format.TRANSFORMERS):
        return None
    paths = [part.folder / name for name in part.weights]
    try:
        files = [
            _in_safetensors(path) if path.suffix == ".safetensors" else _in_pickle(path) for path in paths
        ]
    except Exception:  # A damaged file can make either reader raise anything.
        return None
    found = {name: tensor for file in files for name, tensor in file.items()}
    return found if len(found) == sum(map(len, files)) else None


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
        offset = tensor.untyped_storage()._checkpoint_offset + tensor.storage_offset() * tensor.itemsize
        found[name] = StoredTensor(path, offset, tensor.shape, tensor.dtype)
    return found
