"""A local folder or an fsspec URL, in which files appear whole or not at all."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import fsspec

from stepgrid._support import reason, redact, write_atomically
from stepgrid.errors import InputError, StorageError

_ATOMIC_PUT = {"s3", "s3a", "gs", "gcs", "abfs", "az", "memory"}


class FileStatus(NamedTuple):
    size: int
    changed: int  # When, in nanoseconds. It is 0 where the file system does not say.


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        if not text:
            raise InputError("The results folder's name is empty. Name one, such as 'results'.")
        self.name = redact(text)
        self.is_local = "://" not in text or text.startswith("file://")
        if self.is_local:
            self._fs = fsspec.filesystem("file")
            self._root = Path(text.removeprefix("file://")).expanduser().absolute().as_posix()
            if Path(self._root).is_file():
                raise InputError(f"{text} is a file, where a folder is needed. Choose another name.")
        else:
            try:
                self._fs, self._root = fsspec.url_to_fs(text)
            except (ImportError, ValueError) as error:
                raise InputError(f"{self.name} cannot be opened. {reason(error)}") from None
        self._atomic_put = text.partition("://")[0] in _ATOMIC_PUT

    @property
    def address(self) -> str:
        """The same from any working folder."""
        return self._root if self.is_local else self.name

    def read(self, name: str) -> bytes:
        path = self._path(name)
        return Path(path).read_bytes() if self.is_local else self._fs.cat_file(path)

    def open(self, name: str) -> IO[bytes]:
        """For reading only parts of a large file."""
        return self._fs.open(self._path(name), "rb")

    def read_start(self, name: str, size: int) -> bytes:
        """The first bytes of a file, or none if there is no such file."""
        try:
            return self._fs.cat_file(self._path(name), start=0, end=size)
        except (FileNotFoundError, NotADirectoryError):
            return b""

    def exists(self, name: str) -> bool:
        return self._fs.exists(self._path(name))

    def files(self, folder: str, *, hidden: bool = False) -> list[str]:
        """The files under `folder`, relative to it. Those that are still being written are hidden."""
        root = self._path(folder).removesuffix("/")
        self._fs.invalidate_cache()  # Other callers may have written here since the last listing.
        if self.is_local:
            found = [f"{at}/{name}" for at, _, names in os.walk(root) for name in names]
        else:
            found = self._fs.find(root)
        return sorted(p[len(root) + 1 :] for p in found if p.rpartition("/")[2].startswith(".") == hidden)

    def statuses(self, folder: str) -> dict[str, FileStatus]:
        """Of all that is directly in `folder`, by name."""
        statuses = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                for entry in os.scandir(self._path(folder)):
                    with suppress(FileNotFoundError):
                        statuses[entry.name] = FileStatus(entry.stat().st_size, entry.stat().st_ctime_ns)
            else:
                self._fs.invalidate_cache()
                for info in self._fs.ls(self._path(folder), detail=True):
                    statuses[info["name"].rpartition("/")[2]] = FileStatus(info["size"], 0)
        return statuses

    def age(self, name: str) -> float:
        """Seconds since a file was written, or 0 if that is not known."""
        with suppress(OSError, NotImplementedError):
            return time.time() - self._fs.modified(self._path(name)).timestamp()
        return 0

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        path = self._path(name)
        with self._explaining_faults():
            if self.is_local:
                write_atomically(Path(path), data, durable=durable)
            elif self._atomic_put:
                self._fs.pipe_file(path, data)
            else:
                parent = path.rpartition("/")[0]
                self._fs.makedirs(parent, exist_ok=True)
                self._fs.pipe_file(partial := f"{parent}/.{uuid.uuid4().hex}.partial", data)
                self._fs.mv(partial, path)

    def remove(self, name: str) -> None:
        """It is no fault if another caller has just done the same."""
        with self._explaining_faults(), suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StorageError(
                    f"The disk that holds {self.name} is full. The results stored so far are "
                    "intact: free some space and run again to resume."
                ) from error
            raise StorageError(
                f"Cannot write to {self.name} ({reason(error)}). Choose a folder you can write to."
            ) from error

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"
