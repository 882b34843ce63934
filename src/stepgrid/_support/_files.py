"""Files: writing them whole, hashing them, and a cache of small values that is safe to delete."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

# A younger file could change again within one tick of a coarse clock, so nothing is cached of it.
SETTLED_NS = 2 * 10**9


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see either the old file or the new one. With `durable`, that holds after a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_cache(name: str) -> Any:
    """What `write_cache` saved under this name, or None."""
    try:
        return json.loads(cache_path(f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def write_cache(name: str, value: Any) -> None:
    with suppress(OSError):  # With a read-only home folder, the value is worked out again next time.
        write_atomically(cache_path(f"{name}.json"), json.dumps(value).encode())


def cache_path(name: str) -> Path:
    from huggingface_hub import constants

    # It lies beside the hub cache, so it goes along when that is copied to a machine with no internet.
    return Path(constants.HF_HOME, "stepgrid", name)


def digest(*values: Any) -> str:
    """A short hash of any values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> list[int]:
    """What changes when a file is written to, even if its modification time is then set back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def stamps_under(path: Path, suffixes: tuple[str, ...] = ("",)) -> dict[str, list[int]]:
    """The stamp of a file, or those of all files in a folder that have one of the suffixes."""
    if not path.is_dir():
        return {"": stamp(path)} if path.exists() else {}
    stamps = {}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = [name for name in subfolders if name not in (".git", "__pycache__")]
        for name in (f"{folder}/{name}" for name in names if name.endswith(suffixes)):
            with suppress(OSError):  # A link may lead nowhere.
                status = os.stat(name)  # noqa: PTH116 (several times faster)
                stamps[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return stamps


def hash_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """SHA-256 by name. A file is read again only when its size or time has changed."""
    cache_name = f"hashes/{digest(str(folder.resolve()))}"
    known = read_cache(cache_name) or {}
    learned, hashes = {}, {}
    for name in names:
        now = stamp(folder / name)
        if name in known and known[name][0] == now:
            hashes[name] = known[name][1]
            continue
        settled = time.time_ns() - now[2] > SETTLED_NS
        hashes[name] = hash_file(folder / name)
        if settled:
            learned[name] = [now, hashes[name]]
    if learned:
        write_cache(cache_name, known | learned)
    return hashes
