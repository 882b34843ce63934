"""Digests of values and files, which stay the same from run to run."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgrid._support._cache import read_cache, write_cache

# A younger file could change again within one tick of a coarse clock, so nothing is cached of it.
SETTLED_NS = 2 * 10**9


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
