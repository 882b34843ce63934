"""Copies of a live run's checkpoints, which outlast the trainer's rotation until they have been scored.

A snapshot is a folder with the checkpoint in it, under its own name, and a manifest that is written last. So
a later watch can take over the snapshots of one that was killed.
"""

import json
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from stepgrid._support import reason, write_atomically
from stepgrid.checkpoints import Values
from stepgrid.errors import InputError, StorageError

Signature = dict[str, list[int]]  # The size and time of each file, by its name in the checkpoint.

_MANIFEST = "hold.json"


@dataclass(frozen=True, eq=False)
class Arrival:
    """A checkpoint that is whole."""

    grid: int  # Which of the watched templates it matches.
    values: Values
    path: Path
    signature: Signature
    folder: Path | None = None  # Of its snapshot, if it has one.

    @property
    def held_at(self) -> Path | None:
        return self.folder and self.folder / self.path.name

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.signature.values())

    @property
    def saved(self) -> int:
        """When its last file was written, in nanoseconds."""
        return max((time for _, time in self.signature.values()), default=0)

    @property
    def held_since(self) -> int:
        return int(self.folder.name) if self.folder else 0

    def is_still_there(self) -> bool:
        """Whether the trainer's own files are as they were."""
        with suppress(FileNotFoundError):
            return signature_of(self.path, list(self.signature)) == self.signature
        return False


def signature_of(path: Path, names: Sequence[str]) -> Signature:
    """A single file has the name "". The time of change is left out, since a hard link moves it."""
    statuses = {name: (path / name).stat() for name in names}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}


class Snapshots:
    """The snapshots of one watch. Two threads use it: one makes them, and the other releases them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / "lock", thread_local=False)
        self._live: set[Arrival] = set()
        self.has_had_to_copy = False

    def open(self) -> list[Arrival]:
        """Returns what an earlier watch still held, oldest first."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                "Another process is watching these runs into the same folder. Stop it first."
            ) from None
        except OSError as error:
            raise StorageError(
                f"Cannot write {self.folder}. Choose another hold_dir. {reason(error)}"
            ) from None
        left = []
        for folder in sorted(path for path in self.folder.iterdir() if path.is_dir()):
            try:
                about = json.loads((folder / _MANIFEST).read_bytes())
                left.append(Arrival(**about | {"path": Path(about["path"]), "folder": folder}))
            except (OSError, ValueError):
                shutil.rmtree(folder, ignore_errors=True)
        self._live.update(left)
        return left

    @property
    def live(self) -> list[Arrival]:
        return list(self._live)

    def is_on_disk_of(self, arrival: Arrival) -> bool:
        return self.folder.stat().st_dev == arrival.path.stat().st_dev

    def hold(self, arrival: Arrival) -> Arrival:
        """A hard link costs no disk, but follows a file that is written over. So such a file is copied."""
        folder, is_overwritten = self.folder / str(time.time_ns()), "step" not in arrival.values
        held = replace(arrival, folder=folder)
        try:
            for name in arrival.signature:
                (copy := folder / arrival.path.name / name).parent.mkdir(parents=True, exist_ok=True)
                if is_overwritten or not self._link(arrival.path / name, copy):
                    shutil.copy2(arrival.path / name, copy)
            if not arrival.is_still_there():
                raise FileNotFoundError(f"{arrival.path} changed while it was being held.")
            about = {"grid": arrival.grid, "values": arrival.values, "path": str(arrival.path)}
            write_atomically(
                folder / _MANIFEST, json.dumps(about | {"signature": arrival.signature}).encode()
            )
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._live.add(held)
        return held

    def release(self, arrival: Arrival) -> None:
        if arrival.folder:
            (arrival.folder / _MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(arrival.folder, ignore_errors=True)
            self._live.discard(arrival)

    def close(self) -> None:
        """It leaves nothing behind but the snapshots that are still live."""
        self._lock.release()
        if not self._live:
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                self.folder.parent.rmdir()

    def _link(self, file: Path, link: Path) -> bool:
        try:
            os.link(file.resolve(strict=True), link)
        except FileNotFoundError:
            raise
        except OSError:  # It is on another disk, or another user owns it.
            self.has_had_to_copy = True
            return False
        return True
