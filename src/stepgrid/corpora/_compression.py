"""Files that may be compressed, such as `shard.jsonl.gz`."""

import lzma
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from stepgrid._support import in_bytes, reason
from stepgrid.errors import InputError

MOST_BYTES = 10**9

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}


def format_of(path: Path) -> str:
    """The suffix that says what a file holds: ".csv" for both a.CSV and a.csv.gz."""
    return _unpacked(path).suffix.lower()


def stem_of(path: Path) -> str:
    return _unpacked(path).stem


def read_bytes(path: Path) -> bytes:
    """A compressed file is measured first, so that one which is too large is never held."""
    if _unpacked(path) != path:
        deque(chunks_of(path), maxlen=0)
    return b"".join(chunks_of(path))


def chunks_of(path: Path) -> Iterator[bytes]:
    """Unpacking stops at the limit, however much more the file would give."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    check_size(path, path.stat().st_size)
    with path.open("rb") as start:
        if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only Git LFS's pointer to the data. Fetch that with `git lfs pull`.")
    size = 0
    try:
        with open_bytes(path) as file:
            while chunk := file.read(2**22):
                check_size(path, size := size + len(chunk))
                yield chunk
    except (OSError, EOFError, lzma.LZMAError) as error:
        kind = _CODECS.get(path.suffix.lower(), "readable")
        raise InputError(f"{path} is damaged, or is not a {kind} file. {reason(error)}") from None


def check_size(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{name} holds at least {in_bytes(size)}, and the limit is {in_bytes(MOST_BYTES)}. "
            "Use a part of it; a corpus this large is best tokenised and given to TokenLoss."
        )


def open_bytes(path: Path) -> IO[bytes]:
    """For going through a file without holding it."""
    if (codec := _CODECS.get(path.suffix.lower())) is None:
        return path.open("rb")
    return lzma.open(path) if codec == "xz" else pa.CompressedInputStream(str(path), codec)


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _CODECS else path
