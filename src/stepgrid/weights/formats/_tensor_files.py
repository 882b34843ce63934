"""Reading tensors one at a time from safetensors and pickles, without running any code that they name.

safetensors' own reader either maps a file, whose pages then count as the process's memory, or reads a whole
tensor for each slice of it. It cannot read into pinned memory either.
"""

import json
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any

import safetensors
import torch
from torch import Tensor

from stepgrid._support import reason
from stepgrid.errors import InputError, RunError
from stepgrid.weights.formats._stand_ins import new_stand_in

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
_TENSOR_MAKERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")
_DCP_CLASSES = {
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    },
    "torch.serialization": {"_get_layout"},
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


def _offset_in_pickle(tensor: Tensor) -> int:
    """Of one that torch loaded onto the meta device."""
    storage: Any = tensor.untyped_storage()
    return storage._checkpoint_offset + int(tensor.storage_offset()) * tensor.itemsize


def _in_safetensors(path: Path) -> dict[str, StoredTensor]:
    with safetensors.safe_open(path, "pt", backend="pread") as checked, path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        found = {}
        for name in checked.offset_keys():
            entry = header[name]
            offset = 8 + length + entry["data_offsets"][0]
            found[name] = StoredTensor(path, offset, torch.Size(entry["shape"]), _DTYPES[entry["dtype"]])
    return found


def _in_pickle(path: Path) -> dict[str, StoredTensor]:
    found = {}
    for name, tensor in torch.load(path, map_location="meta", weights_only=True).items():
        if not tensor.is_contiguous():
            raise ValueError(f"The values of {name} are not in order.")
        found[name] = StoredTensor(path, _offset_in_pickle(tensor), tensor.shape, tensor.dtype)
    return found


def unsafe_pickle(source: object, error: Exception) -> InputError | RunError:
    """For what `weights_only=True` has refused."""
    if found := re.search(r"GLOBAL (\S+)", str(error)):
        return InputError(
            f"{source} is a pickle that would run code ({found[1]}), so it was not loaded. "
            "If you trust it, load it yourself and save only its tensors and plain values."
        )
    return RunError(f"{source} is corrupt: it is not a file of tensors that PyTorch saved.")


def read_state_file(path: Path) -> Any:
    """What `torch.save` wrote, with tensors for `values_of` to read, and stand-ins for all other objects.

    `weights_only=True` would refuse most of Lightning's files, which also hold hyperparameters of any class.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            is_program = any(name.rpartition("/")[2] == "constants.pkl" for name in archive.namelist())
        if not is_program:
            pickles = SimpleNamespace(__name__=__name__, Unpickler=_TensorsOnly)
            return torch.load(path, "meta", pickle_module=pickles, weights_only=False)
    except Exception as error:
        raise RunError(
            f"{path} is corrupt or cut short, or torch.save did not write it in today's format. For any "
            f"other format, give a load function. {reason(error)}"
        ) from error
    raise InputError(f"{path} is a TorchScript program. If you trust it, give a load function that runs it.")


def values_of(tensor: torch.Tensor, path: Path) -> torch.Tensor:
    """Of a tensor that was loaded onto the meta device, so that the rest of its file takes no memory.

    Mapping the file would do that too, but kills the process if a trainer saves over it.
    """
    if not tensor.is_meta:
        return tensor
    if not tensor.numel():
        return torch.empty_like(tensor, device="cpu")
    count = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    values = StoredTensor(path, _offset_in_pickle(tensor), torch.Size([count]), tensor.dtype).read()
    return values.as_strided(tensor.shape, tensor.stride()).contiguous()


def read_dcp_metadata(path: Path) -> Any:
    """torch itself would read it with plain `pickle.load`."""
    try:
        with path.open("rb") as file:
            return _MetadataOnly(file).load()
    except _NamesCode as error:
        raise InputError(
            f"{path} is a pickle that would run code ({error}), so it was not loaded. "
            "If you trust it, give a load function that reads it."
        ) from None
    except Exception as error:
        raise RunError(f"{path} is missing, corrupt or cut short. {reason(error)}") from error


class _NamesCode(Exception):
    pass


def _plain_value(module: str, name: str) -> Any:
    """Classes and constants that only hold data. None for any other."""
    if (module, name) == ("collections", "OrderedDict"):
        return OrderedDict
    if module == "torch" and (name == "Size" or isinstance(vars(torch).get(name), torch.dtype)):
        return vars(torch)[name]
    return None


class _TensorsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in _TENSOR_MAKERS:
            return partial(getattr(torch._utils, name))
        if name == "_rebuild_parameter_with_state":  # Here and next, the tensor has attributes of its own.
            return lambda tensor, *_: tensor
        if name == "_rebuild_from_type_v2":
            return lambda make, kind, arguments, state: make(*arguments)
        if name == "getattr":  # A class within a class is saved as its attribute.
            return partial(new_stand_in)
        return _plain_value(module, name) or new_stand_in()


class _MetadataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "_StorageInfo":  # OLMo-core has a class of its own, with the same fields.
            module = "torch.distributed.checkpoint.filesystem"
        if name in _DCP_CLASSES.get(module, ()):
            return super().find_class(module, name)
        if module in ("pathlib", "pathlib._local") and name.endswith("Path"):  # Where it was saved.
            return PurePosixPath
        if value := _plain_value(module, name):
            return value
        raise _NamesCode(f"{module}.{name}")
