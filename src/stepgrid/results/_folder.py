"""A local folder or an fsspec URL, in which files appear whole or not at all."""

import errno
import os
import uuid
from pathlib import Path
from typing import IO

import fsspec

from stepgrid._support import reason, redact, write_atomically
from stepgrid.errors import InputError, StorageError

_ATOMIC_PUT = {"s3", "s3a", "gs", "gcs", "abfs", "az", "memory"}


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

    def files(self, folder: str) -> list[str]:
        """The finished files under `folder`, relative to it."""
        root = self._path(folder)
        self._fs.invalidate_cache()  # Other callers may have written here since the last listing.
        if self.is_local:
            found = [f"{at}/{name}" for at, _, names in os.walk(root) for name in names]
        else:
            found = self._fs.find(root)
        return sorted(p[len(root) + 1 :] for p in found if not p.rpartition("/")[2].startswith("."))

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        path = self._path(name)
        try:
            if self.is_local:
                write_atomically(Path(path), data, durable=durable)
            elif self._atomic_put:
                self._fs.pipe_file(path, data)
            else:
                parent = path.rpartition("/")[0]
                self._fs.makedirs(parent, exist_ok=True)
                self._fs.pipe_file(partial := f"{parent}/.{uuid.uuid4().hex}.partial", data)
                self._fs.mv(partial, path)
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
