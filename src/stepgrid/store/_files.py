"""The files under `_store/`: their names, their checksums, and what is done about those that are damaged.

A file's name ends in its size and the start of its SHA-256. Format 1's names have neither, so damage
to those files is found only if it keeps them from being parsed.
"""

import hashlib
import json
import os
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

from stepgrid._support import (
    SETTLED_NS,
    digest,
    listing,
    logger,
    printable,
    read_cache,
    reason,
    warn,
    write_cache,
)
from stepgrid.errors import InputError, NotFoundError, StorageError
from stepgrid.store._folder import FileStatus, Folder
from stepgrid.suites import Run

T = TypeVar("T")
Fault = Literal["damaged", "stray", "missing", "unreadable"]

FORMAT = 3
ROOT = "_store"
FORMAT_FILE = "format.json"
SET_ASIDE = "set-aside"

_CHECKSUM = re.compile(r"\.((\d+)-[0-9a-f]{16})\.\w+$")
_OWN_NAME = re.compile(
    r"(?:(?:records|items|samples|arrays)/[0-9a-f]{16}/(?:\d+|pack)-[0-9a-f]{16}(?:-\d+)?"
    r"|sweeps/[0-9a-f]+|edits/\d+)(?:-copy)?(?:\.\d+-[0-9a-f]{16})?\.(?:parquet|npz|json)"
    r"|text/[0-9a-f]{16}-[0-9a-f]{16}-\d+\.\d+-[0-9a-f]{16}\.parquet"
)


class StoreFiles:
    """Every path here is relative to `_store/`. Opening writes nothing."""

    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        self.folder = Folder(location)
        self.faults: dict[str, Fault] = {}  # Those met so far, by path.
        self._reported: set[str] = set()
        self._format = self._read_format()
        if must_exist and self._format is None and not self.faults:
            raise NotFoundError(
                f"{self.folder.name} holds no stepgrid results. "
                "Give the folder that was the output of `evaluate` or `stepgrid run`."
            )

    def paths(self, under: str = "") -> list[str]:
        """The store's own files. Any other is noted as a stray."""
        prefix, paths = f"{under}/" if under else "", []
        for name in self.folder.files(f"{ROOT}/{prefix}".removesuffix("/")):
            if _OWN_NAME.fullmatch(path := prefix + name):
                paths.append(path)
            elif path != FORMAT_FILE and not path.startswith(f"{SET_ASIDE}/"):
                self.faults[path] = "stray"
        return paths

    def read(self, path: str, parse: Callable[[bytes], T]) -> T | None:
        """None if the file is damaged, which is noted. One that is gone raises FileNotFoundError."""
        try:
            content = self.folder.read(f"{ROOT}/{path}")
        except FileNotFoundError:
            raise
        except OSError as error:
            if not self.folder.is_local:  # The network's faults say nothing of the file.
                raise StorageError(f"Cannot read {self.folder.name} ({reason(error)}). Try again.") from error
            self.faults[path] = "unreadable"
            return None
        if checksum_in(path) in (None, checksum_of(content)):
            try:
                return parse(content)
            except Exception as error:  # A parser that is given damaged bytes may raise anything.
                if checksum_in(path):
                    raise
                logger.debug("%s cannot be parsed. %s", path, reason(error))
        self.faults[path] = "damaged"
        return None

    def read_once_each(self, paths: Iterable[str], parse: Callable[[bytes], T]) -> dict[str, T]:
        """The whole ones among files that are never deleted. Of two copies, only one is given."""
        found = {path: value for path in paths if (value := self.read(path, parse)) is not None}
        return dict({checksum_in(path) or path: (path, value) for path, value in found.items()}.values())

    def whole_among(self, written: Mapping[str, int], parse: Callable[[bytes], object]) -> set[str]:
        """Which of some large files are whole, given when each was written.

        A file is read only if it has changed since it was written or last found whole, or is suspected.
        """
        by_folder, whole = defaultdict(list), set()
        for path in written:
            by_folder[path.rpartition("/")[0]].append(path)
        for at, paths in by_folder.items():
            statuses = self.folder.statuses(f"{ROOT}/{at}")
            known = read_cache(self._cache_name(at)) or {}
            learned = dict(known)
            for path in paths:
                if (status := statuses.get(path.rpartition("/")[2])) is None:
                    self.faults.setdefault(path, "missing")
                elif (
                    known[path] == list(status)
                    if path in known
                    else _is_as_written(path, status, written[path])
                ):
                    whole.add(path)
                elif self.read(path, parse) is not None:
                    whole.add(path)
                    if time.time_ns() - status.changed > SETTLED_NS:
                        learned[path] = list(status)
            if learned != known:
                write_cache(self._cache_name(at), learned)
        return whole

    def suspect(self, path: str) -> None:
        """Have `whole_among` read this file. A disk can spoil one and leave its times as they were."""
        name = self._cache_name(path.rpartition("/")[0])
        write_cache(name, (read_cache(name) or {}) | {path: None})

    def write(self, stem: str, suffix: str, content: bytes, *, twice: bool = False) -> str:
        """Returns the path. What could not be made again after damage is written `twice`."""
        ending = f".{checksum_of(content)}{suffix}"
        if twice:
            self.write_as(f"{stem}-copy{ending}", content)
        self.write_as(stem + ending, content)
        return stem + ending

    def write_as(self, path: str, content: bytes) -> None:
        self._write_format()
        self.folder.write(f"{ROOT}/{path}", content, durable=True)

    def remove(self, path: str) -> None:
        self.folder.remove(f"{ROOT}/{path}")

    def warn_about_faults(self) -> None:
        """Each is named once."""
        new = {path: fault for path, fault in self.faults.items() if path not in self._reported}
        self._reported.update(new)
        if new:
            named = (f"{printable(path)} ({fault})" for path, fault in sorted(new.items()))
            warn(
                f"Damaged or stray, and so left out of {self.folder.name}/{ROOT}: {listing(named, 10)}. "
                "Running the sweep again mends the store."
            )

    def mend(self) -> None:
        """Move each damaged or stray file into `set-aside/`, and restore those that have a whole copy."""
        for path, fault in list(self.faults.items()):
            if fault not in ("damaged", "stray"):
                continue
            if path == FORMAT_FILE:
                self._write_format()
            elif (content := self._read_if_there(path, checked=False)) is not None:
                self.write_as(f"{SET_ASIDE}/{uuid.uuid4().hex[:8]}/{path}", content)
                if fault == "damaged" and (copy := self._read_if_there(_other_copy(path), checked=True)):
                    self.write_as(path, copy)
                else:
                    self.remove(path)
            del self.faults[path]

    def _read_if_there(self, path: str, *, checked: bool) -> bytes | None:
        try:
            content = self.folder.read(f"{ROOT}/{path}")
        except OSError:
            return None
        return None if checked and checksum_in(path) != checksum_of(content) else content

    def _read_format(self) -> int | None:
        if not self.folder.exists(f"{ROOT}/{FORMAT_FILE}"):
            if self.folder.exists(f"{ROOT}/records"):
                self.faults[FORMAT_FILE] = "damaged"
            return None
        found = self.read(FORMAT_FILE, lambda content: int(json.loads(content)["format"]))
        if found and found > FORMAT:
            raise InputError(
                f"{self.folder.name} is in format {found}, from a newer stepgrid; this one reads formats up "
                f"to {FORMAT}. Upgrade stepgrid. Nothing was changed."
            )
        return found

    def _write_format(self) -> None:
        # The files of earlier formats are valid in this one, so raising the number is the whole migration.
        if self._format != FORMAT:
            self.folder.write(f"{ROOT}/{FORMAT_FILE}", json.dumps({"format": FORMAT}).encode(), durable=True)
            self._format = FORMAT

    def _cache_name(self, folder: str) -> str:
        return f"whole/{digest(self.folder.address, folder)}"


def run_folder(run: Run) -> str:
    return digest(*run)[:16]  # Labels are users' text, and would make unsafe names.


def new_stem(run_folder: str, prefix: object) -> str:
    return f"{run_folder}/{prefix}-{uuid.uuid4().hex[:16]}"


def checksum_in(path: str) -> str | None:
    found = _CHECKSUM.search(path)
    return found[1] if found else None


def checksum_of(content: bytes) -> str:
    return f"{len(content)}-{hashlib.sha256(content).hexdigest()[:16]}"


def _other_copy(path: str) -> str:
    return path.replace("-copy.", ".") if "-copy." in path else path.replace(".", "-copy.", 1)


def _is_as_written(path: str, status: FileStatus, written: int) -> bool:
    named = _CHECKSUM.search(path)
    return status.changed <= written and (int(named[2]) == status.size if named else status.size > 0)
