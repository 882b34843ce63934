"""Files of token ids, memory-mapped: flat ones, llm.c's, NumPy's and Megatron's indexed ones."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stepgrid._support import reason
from stepgrid.errors import InputError, NotFoundError

FLAT_TYPES = ("uint16", "uint32", "int32", "int64", "uint8")

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, documents + 1
# Megatron's codes. 6 and 7 are refused: they are floats, whose width differs between its forks.
_TYPE_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_CHUNK = 2**20

_SUFFIXES = (".bin", ".idx", ".npy")
_LLMC_HEADER = 1024  # Bytes. It starts with a magic number, a version and the count, as int32.
_LLMC_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}
_LITGPT_HEADER = struct.Struct("<7sQBQ")  # magic, version, type code, count
_LARGEST_VOCABULARY = 2**19
_SAMPLE = 2**17  # The ids that are looked at to tell their width.


@dataclass(frozen=True)
class Index:
    dtype: np.dtype
    lengths: np.ndarray  # [sequence], in tokens
    offsets: np.ndarray  # [sequence], in bytes
    documents: np.ndarray  # [document + 1], sequence numbers


@dataclass(frozen=True)
class TokenFile:
    path: Path
    dtype: np.dtype
    index: Index | None = None
    start: int = 0  # The bytes of a header.

    @property
    def tokens(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, mode="r", offset=self.start)

    def documents(self) -> "Documents":
        """A flat file is one document."""
        tokens = np.asarray(self.tokens)
        if self.index is None:
            return Documents(tokens, np.array([0, len(tokens)]))
        starts = np.append(self.index.offsets // self.dtype.itemsize, len(tokens))
        return Documents(tokens, starts[self.index.documents])


@dataclass(frozen=True)
class Documents:
    """Token ids back to back. An index gives one document and a slice several, as views."""

    tokens: np.ndarray
    bounds: np.ndarray  # [document + 1], from 0 to len(tokens)

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Documents":
        bounds = np.cumsum([0, *map(len, documents)])
        return cls(np.fromiter(chain.from_iterable(documents), np.int32), bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, which: int | slice) -> Any:
        if not isinstance(which, slice):
            return self.tokens[self.bounds[which] : self.bounds[which + 1]]
        first, stop, _ = which.indices(len(self))
        bounds = self.bounds[first : stop + 1]
        return Documents(self.tokens[bounds[0] : bounds[-1]], bounds - bounds[0])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def key(self) -> Any:
        hashes = [hashlib.sha256(array.data).hexdigest() for array in (self.tokens, self.bounds)]
        return str(self.tokens.dtype), hashes

    def as_files(self, prefix: str) -> dict[str, Any]:
        """The content of a Megatron pair, by name."""
        kind = self.tokens.dtype
        code = next((code for code, name in _TYPE_CODES.items() if kind == name), None)
        if code is None:  # uint32, which only flat files have
            return Documents(self.tokens.astype("<i8"), self.bounds).as_files(prefix)
        parts = [
            self.lengths.astype("<i4"),
            (self.bounds[:-1] * kind.itemsize).astype("<i8"),
            np.arange(len(self) + 1, dtype="<i8"),
        ]
        header = _HEADER.pack(_MAGIC, 1, code, len(self), len(self) + 1)
        return {
            f"{prefix}.bin": self.tokens.data,
            f"{prefix}.idx": b"".join([header, *(p.tobytes() for p in parts)]),
        }


def is_token_file(path: Path) -> bool:
    return path.suffix in _SUFFIXES or (not path.exists() and Path(f"{path}.idx").exists())


def open_tokens(path: Path, dtype: str | None = None) -> TokenFile:
    """A `.bin`, its `.idx`, their prefix, or a `.npy`. `dtype` is for a file that does not record its own."""
    prefix = path.with_suffix("") if path.suffix in _SUFFIXES else path
    data = path if path.suffix == ".npy" else Path(f"{prefix}.bin")
    index_path = Path(f"{prefix}.idx")
    if not is_token_file(path) and path.exists():
        raise InputError(f"{path} is not a .bin, .idx or .npy file of token ids. For text, use TextLoss.")
    for needed in [data, *([path] if path.suffix == ".idx" else [])]:
        if not needed.is_file():
            raise NotFoundError(f"{needed} does not exist. Check the path.")
    if dtype not in (None, *FLAT_TYPES):
        raise InputError(f"token_dtype must be one of {', '.join(FLAT_TYPES)}, not {dtype!r}.")

    data = data.absolute()
    if data.suffix == ".bin" and index_path.exists():
        index = _read_index(index_path, data.stat().st_size)
        recorded: TokenFile | None = TokenFile(data, index.dtype, index)
    else:
        recorded = _with_llmc_header(data) or _with_litgpt_header(data) or _with_numpy_header(data)
    if recorded and dtype and np.dtype(dtype) != recorded.dtype:
        record = index_path if recorded.index else f"The header of {data}"
        raise InputError(f"{record} says its ids are {recorded.dtype}, not {dtype}. Leave token_dtype out.")
    file = recorded or TokenFile(data, np.dtype(dtype or "uint16").newbyteorder("<"))
    size = data.stat().st_size - file.start
    if not size or size % file.dtype.itemsize:
        raise InputError(
            f"{data} has {size:,} bytes, which is no whole number of {file.dtype} ids. "
            "It is cut off, or its ids are of another type: give token_dtype."
        )
    if not (recorded or dtype):
        _refuse_wider_ids(file)
    return file


def _with_llmc_header(path: Path) -> TokenFile | None:
    """As llm.c and modded-nanogpt write."""
    start = np.fromfile(path, "<i4", 3).tolist()
    if len(start) < 3 or start[0] not in {magic for magic, _ in _LLMC_TYPES}:
        return None
    magic, version, count = start
    if (magic, version) not in _LLMC_TYPES:
        raise InputError(f"{path} has llm.c's header, but of version {version}. Save its ids with np.save.")
    dtype = np.dtype(_LLMC_TYPES[magic, version])
    if path.stat().st_size != _LLMC_HEADER + count * dtype.itemsize:
        raise InputError(f"{path} does not have the {count:,} ids that its header states. Copy it again.")
    return TokenFile(path, dtype, start=_LLMC_HEADER)


def _with_litgpt_header(path: Path) -> TokenFile | None:
    """As early litgpt and TinyLlama write. Its codes of types are Megatron's."""
    start = np.fromfile(path, "u1", _LITGPT_HEADER.size).tobytes()
    if len(start) < _LITGPT_HEADER.size or not start.startswith(b"LITPKDS"):
        return None
    if (code := _LITGPT_HEADER.unpack(start)[2]) not in _TYPE_CODES:
        raise InputError(f"{path} has type code {code} in its header, which is not a type of token id.")
    return TokenFile(path, np.dtype(_TYPE_CODES[code]), start=_LITGPT_HEADER.size)


def _with_numpy_header(path: Path) -> TokenFile | None:
    """OLMo's files are named .npy, and have none."""
    if not np.fromfile(path, "u1", 6).tobytes().startswith(np.lib.format.MAGIC_PREFIX):
        return None
    try:
        ids = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise InputError(f"{path} is cut off, or is no array of numbers. {reason(error)}") from None
    if ids.ndim != 1 or ids.dtype.name not in FLAT_TYPES:
        raise InputError(
            f"{path} holds {ids.dtype} in the shape {list(ids.shape)}. Save one row of ids, as one of "
            f"{', '.join(FLAT_TYPES)}."
        )
    return TokenFile(path, ids.dtype, start=ids.offset)


def _refuse_wider_ids(file: TokenFile) -> None:
    """Ids of 32 or 64 bits, read as uint16, have a tiny number in every second place. Text has not."""
    if len(file.tokens) % 2:
        return
    sample = file.tokens[:_SAMPLE].view("<u4")
    ids = sample[sample != 0]  # Zeros, such as padding, read the same at any width.
    are_plausible = (ids < _LARGEST_VOCABULARY) | (ids > 2**32 - 1000)  # A mask may be -100.
    if are_plausible.sum() > 0.9 * len(ids):
        wider = "int64" if not sample[1::2].any() else "uint32" if sample.max() < 2**31 else "int32"
        raise InputError(
            f"{file.path} does not record the type of its ids, and they look like {wider}. Say which they "
            f"are, as in token_dtype={wider!r} (--token-dtype)."
        )


def _read_index(path: Path, data_size: int) -> Index:
    """Checked against itself and against the size of its data, before any count in it is trusted."""

    def fault(what: str) -> InputError:
        return InputError(f"{path} {what}. Copy or build the .bin and .idx pair again.")

    with path.open("rb") as file:
        start = file.read(_HEADER.size)
    if start.startswith(b"TNTIDX"):
        raise InputError(f"{path} is in Megatron's older layout. Build it again with --dataset-impl mmap.")
    if len(start) < _HEADER.size or not start.startswith(_MAGIC):
        raise fault("is cut off, or is not a Megatron index")
    _, version, code, sequences, boundaries = _HEADER.unpack(start)
    if version != 1:
        raise fault(f"is of version {version}, and only version 1 is known")
    if code not in _TYPE_CODES:
        raise fault(f"has type code {code}, which is not a type of token id")
    expected = _HEADER.size + 12 * sequences + 8 * boundaries
    if path.stat().st_size not in (expected, expected + sequences):  # multimodal files add a byte each
        raise fault(f"has {path.stat().st_size:,} bytes where its header implies {expected:,}")
    dtype, raw = np.dtype(_TYPE_CODES[code]), np.memmap(path, mode="r")
    lengths = np.frombuffer(raw, "<i4", sequences, _HEADER.size)
    offsets = np.frombuffer(raw, "<i8", sequences, _HEADER.size + 4 * sequences)
    documents = np.frombuffer(raw, "<i8", boundaries, _HEADER.size + 12 * sequences)
    end = 0
    for first in range(0, sequences, _CHUNK):
        sizes = lengths[first : first + _CHUNK].astype(np.int64) * dtype.itemsize
        ends = end + sizes.cumsum()
        wrong = np.flatnonzero((sizes < 0) | (offsets[first : first + _CHUNK] != ends - sizes))
        if len(wrong):
            raise fault(
                f"has a length or offset for sequence {first + wrong[0]} that does not follow from those "
                "before"
            )
        end = int(ends[-1])
    if end != data_size:
        raise fault(f"describes {end:,} bytes of tokens, but its .bin has {data_size:,}")
    if not boundaries or documents[0] or documents[-1] != sequences or (documents[1:] < documents[:-1]).any():
        raise fault("has document boundaries that do not run from its first sequence to its last")
    return Index(dtype, lengths, offsets, documents)
