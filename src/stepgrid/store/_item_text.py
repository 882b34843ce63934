"""The text of a task's items: prompts, choices and the data's own columns. It is stored once for each task.

A file is named after its task's key and label. The data's own columns are no part of the key, so they can
change while the results stay valid. Of several files of one task, the latest therefore stands.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from stepgrid._support import digest
from stepgrid.results import from_parquet
from stepgrid.store._files import StoreFiles, checksum_in, checksum_of

TEXT = "text"  # The folder.


class _File(NamedTuple):
    time: int
    key: str  # Both are digests, since a label is a user's text.
    label: str
    path: str


class ItemTexts:
    """A store's files of item text, as they were when this was made."""

    def __init__(self, files: StoreFiles) -> None:
        self._files, self._by_key = files, dict[str, list[_File]]()
        for file in sorted(map(_parsed, files.paths(TEXT))):
            self._by_key.setdefault(file.key, []).append(file)

    def path_of(self, key: str, label: str) -> str | None:
        """A task with no file of its own takes that of the others with its key, if they all have the same."""
        latest = {file.label: file.path for file in self._by_key.get(_short(key), [])}
        if _short(label) in latest:
            return latest[_short(label)]
        return min(latest.values()) if len(set(map(checksum_in, latest.values()))) == 1 else None

    def read(self, path: str) -> pa.Table | None:
        """None if it is damaged or gone."""
        with suppress(FileNotFoundError):
            return self._files.read(path, from_parquet)
        return None

    def write(self, key: str, label: str, content: bytes, time: int) -> None:
        """Unless the store has just this already."""
        of_task = [file for file in self._by_key.get(_short(key), []) if file.label == _short(label)]
        if of_task and checksum_in(of_task[-1].path) == checksum_of(content):
            with suppress(FileNotFoundError):
                if self._files.read(of_task[-1].path, len):
                    return
        later = max([time, *(file.time + 1 for file in of_task)])
        self._files.write(f"{TEXT}/{_short(key)}-{_short(label)}-{later}", ".parquet", content)

    def latest(self, keys: Iterable[str]) -> Mapping[tuple[str, str], str]:
        """The latest file of each task that has one of these keys."""
        files = (file for key in set(keys) for file in self._by_key.get(_short(key), []))
        return {(file.key, file.label): file.path for file in files}

    def of_labels(self, key: str, labels: Collection[str]) -> set[str]:
        return {file.path for file in self._by_key.get(_short(key), []) if file.label in map(_short, labels)}

    def all_of(self, keys: Iterable[str]) -> set[str]:
        return {file.path for key in set(keys) for file in self._by_key.get(_short(key), [])}


def _short(text: str) -> str:
    return digest(text)[:16]


def _parsed(path: str) -> _File:
    key, label, time = path.removeprefix(f"{TEXT}/").partition(".")[0].split("-")
    return _File(int(time), key, label, path)
