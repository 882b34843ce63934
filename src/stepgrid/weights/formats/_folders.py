"""Looking at files that a trainer may be writing or deleting meanwhile."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any


def names_in(folder: Path) -> list[str]:
    """There are none if it is a file, or has gone."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (several times faster)
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(folder: Path) -> list[str]:
    """At any depth, as paths within the folder."""
    return sorted(
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if "__pycache__" not in parent
    )


def json_in(path: Path) -> dict[str, Any]:
    """It is empty if the file is missing or half written."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def is_cut_short(path: Path) -> bool:
    """Whether a file of tensors starts as it should but ends too soon."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(9)
        if path.suffix != ".safetensors":
            return size < 9 or (start.startswith(b"PK") and not zipfile.is_zipfile(path))
        length = int.from_bytes(start[:8], "little")
        if start[8:] != b"{" or size < 8 + length:
            return size < 9 or start[8:] == b"{"
        try:
            header = json.loads(b"{" + file.read(length - 1))
        except ValueError:
            return False
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return size < 8 + length + max(ends, default=0)
