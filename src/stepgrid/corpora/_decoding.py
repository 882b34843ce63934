"""Bytes to text and JSON, however the file was saved or compressed, within stated limits."""

import json
import lzma
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from stepgrid._support import in_bytes, reason, warn
from stepgrid.errors import InputError, NotFoundError

MOST_BYTES = 10**9
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
MOST_NESTING = 64
# With every encoding that it knows to choose from, the detector misreads many short files.
_DETECTED = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_NAME_IT = "Save it as UTF-8, or name its encoding with encoding= (--encoding)."


def suffix_of(path: Path) -> str:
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
                size += len(chunk)
                check_size(path, size)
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


def existing(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {path!r:.80}.")
    if not os.path.exists(found := Path(path).expanduser()):  # noqa: PTH110 (It allows for any length.)
        raise NotFoundError(f"{path!s:.300} does not exist. Check the path.")
    return found.absolute()


def checked_encoding(encoding: str | None) -> str | None:
    """An `encoding` argument, which must be None or a name that Python knows."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError):
            raise InputError(f"There is no encoding {encoding!r}. Give one such as 'cp1250'.") from None
    return encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with no byte-order mark and with every line ending in \\n."""
    text = _decode_as(path, encoding) if encoding else _decode_as_detected(path)
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds NUL bytes. {_NAME_IT}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_as(path: Path, encoding: str) -> str:
    try:
        return read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{path} is not in {encoding} ({error}). Check encoding=.") from None


def _decode_as_detected(path: Path) -> str:
    # The default threshold rejects tables and code as too messy to be text. A charset that the text
    # declares is ignored, since a corpus may quote any.
    match = charset_normalizer.from_bytes(
        read_bytes(path), cp_isolation=_DETECTED, threshold=0.5, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not text, or is in an unknown encoding. {_NAME_IT}")
    text = str(match)
    if not match.bom and match.encoding not in ("ascii", "utf_8"):
        words = (word[0] for word in re.finditer(r"[^\s,;\"]+", text))
        example = next((word for word in words if not word.isascii()), text)
        warn(
            f"{path} was read as {match.encoding}, which gives {example[:30]!r}. If that is wrong, "
            "save it as UTF-8, or name its encoding with encoding= (--encoding)."
        )
    return text


def parse_json(text: str, where: str) -> Any:
    """Numbers are kept as written, so that a stimulus such as 1.50 stays what it is."""
    try:
        value = json.loads(
            text, parse_float=str, parse_int=str, parse_constant=_constant, object_pairs_hook=_unique
        )
        too_deep = text.count("[") + text.count("{") > MOST_NESTING and _deeper(value, MOST_NESTING)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if too_deep:
        raise InputError(f"{where} is nested more than {MOST_NESTING} deep. Flatten it.")
    return value


def json_lines(text: str, path: Path) -> list[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    lines = enumerate(text.split("\n"), start=1)
    return [(n, parse_json(line.lstrip("\ufeff"), f"{path}, line {n},")) for n, line in lines if line.strip()]


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name  # Python writes a missing value as NaN


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(k for k in keys if keys.count(k) > 1)!r} occurs twice")
    return value


def _deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(item, depth - 1) for item in items)
