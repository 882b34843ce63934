"""Disk space for downloads that are not kept, shared by all of a user's processes on a host.

A lease is a folder named `<id>-<bytes reserved>` beside a lock file that its owner holds. The
system drops the lock when the owner dies, so anyone can tell a dead lease and clear it away.
"""

import getpass
import os
import shutil
import socket
import tempfile
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stepgrid._support import Cancellation, in_bytes
from stepgrid.errors import InputError, StorageError
from stepgrid.weights._host_faults import DiskFullError

_BOOKKEEPING = 16_384  # bytes allowed for the hub client's own small files
_WATCHED = "hub-cache-folders"


class Lease:
    """A private folder that goes at `release`, when the lease is collected, or at exit."""

    def __init__(self, root: Path, size: int) -> None:
        self.folder = root / f"{uuid.uuid4().hex}-{size}"
        lock = _lock(self.folder.with_suffix(".lease"))
        lock.acquire()
        self.release = weakref.finalize(self, _remove, self.folder, lock)
        self.folder.mkdir()

    def watch(self, repo_cache: Path) -> None:
        """Have partial downloads cleared from this part of the hub cache, should the owner die."""
        with (self.folder / _WATCHED).open("a") as file:
            print(repo_cache, file=file)


def reserve(size: int, budget: int | None, cancellation: Cancellation) -> Lease:
    """Wait until `size` more bytes fit the budget and the disk."""
    if budget is not None and size > budget:
        raise InputError(
            f"disk_budget is {in_bytes(budget)}, but one checkpoint takes {in_bytes(size)}. "
            "Raise it to at least that; twice that lets the next download overlap with scoring."
        )
    root = scratch_folder()
    while True:
        with _lock(root / "ledger"):
            held = _bytes_held(root)
            free = shutil.disk_usage(root).free
            if not held and size > free:
                raise DiskFullError(
                    f"A checkpoint takes {in_bytes(size)}, but {root} has {in_bytes(free)} free. "
                    "Set STEPGRID_SCRATCH to a folder on a larger disk."
                )
            # Others may have yet to download all that they reserved.
            room = min(free, budget or free) - held
            if not held or not size or size + _BOOKKEEPING <= room:
                return Lease(root, size + _BOOKKEEPING if size else 0)
        cancellation.sleep(0.05)


def clear_dead_leases() -> None:
    with suppress(OSError), _lock(scratch_folder() / "ledger"):
        _bytes_held(scratch_folder())


def scratch_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    root = Path(os.environ.get("STEPGRID_SCRATCH") or tempfile.gettempdir(), f"stepgrid-{user}")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if isinstance(user, int) and root.lstat().st_uid != user:
        raise StorageError(f"{root} belongs to another user. Set STEPGRID_SCRATCH to your own folder.")
    # A folder on a shared disk may serve several hosts, and each has its own budget and locks.
    host = root / socket.gethostname()
    host.mkdir(exist_ok=True)
    return host


def _lock(path: Path) -> FileLock:
    return FileLock(path, thread_local=False)


def _bytes_held(root: Path) -> int:
    """Add up the live leases and clear the dead. The caller holds the ledger."""
    held = 0
    for name in {path.stem for path in root.glob("*-*")}:
        folder = root / name
        lock = _lock(folder.with_suffix(".lease"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            held += int(name.rpartition("-")[2])
            continue
        with suppress(OSError):
            for line in (folder / _WATCHED).read_text().splitlines():
                _clear_partial_downloads(Path(line))
        _remove(folder, lock)
    return held


def _clear_partial_downloads(repo_cache: Path) -> None:
    """The hub client locks a blob while it downloads it, and never resumes another's partial file."""
    for partial in repo_cache.glob("blobs/*.*.incomplete"):
        etag = partial.name.rsplit(".", 2)[0]
        lock = _lock(repo_cache.parent / ".locks" / repo_cache.name / f"{etag}.lock")
        with suppress(Timeout), lock.acquire(blocking=False):
            partial.unlink(missing_ok=True)


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
