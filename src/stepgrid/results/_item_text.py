"""The text of a task's items: prompts, choices and the data's own columns. It is stored once for each task.

A file is named after its task's key and label. The data's own columns are no part of the key, so they can
change while the results stay valid. Of several files of one task, the latest therefore stands.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from stepgrid._support import digest
from stepgrid.errors import RunError
from stepgrid.results._codec import from_parquet, to_parquet
from stepgrid.results._files import StoreFiles, checksum_in, checksum_of
from stepgrid.results._item_tables import to_column
from stepgrid.results._names import DIMENSIONS

TEXT = "text"  # The folder.


def encode_item_text(text: pd.DataFrame) -> bytes:
    """Rows are numbered from 0, unless there is a `doc_id`. A column that is not plain is kept as JSON."""
    columns = {"doc_id": pa.array(text["doc_id"] if "doc_id" in text else range(len(text)), pa.int64())}
    names = apart_from([*DIMENSIONS], map(str, text.columns))
    for name, values in text.items():
        if name == "doc_id":
            continue
        try:
            columns[names[str(name)]] = to_column(str(name), values)
        except (RunError, UnicodeError):
            columns[names[str(name)]] = pa.array(map(_as_text, values), pa.string())
    return to_parquet(pa.table(columns))


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def apart_from(taken: Collection[str], names: Iterable[str]) -> dict[str, str]:
    """What to call each of the data's own columns. One whose name is taken gets the prefix `item_`."""
    free = {name: name for name in names}
    for name in (name for name in free if name in taken):
        others = {*taken, *free, *free.values()}
        while free[name] in others:
            free[name] = f"item_{free[name]}"
    return free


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
        own = [file for file in self._by_key.get(_short(key), []) if file.label == _short(label)]
        if own and checksum_in(own[-1].path) == checksum_of(content):
            with suppress(FileNotFoundError):
                if self._files.read(own[-1].path, len):
                    return
        later = max([time, *(file.time + 1 for file in own)])
        self._files.write(f"{TEXT}/{_short(key)}-{_short(label)}-{later}", ".parquet", content)

    def standing(self, keys: Iterable[str]) -> Mapping[tuple[str, str], str]:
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
