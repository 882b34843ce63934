"""Writing files whole or not at all, and the folder for what can be worked out again."""

import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see the old file or the new. With `durable`, so they do after a power cut."""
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


def recall(name: str) -> Any:
    """What `remember` saved under this name, or None."""
    try:
        return json.loads(_note(name).read_bytes())
    except (OSError, ValueError):
        return None


def remember(name: str, value: Any) -> None:
    with suppress(OSError):  # a read-only home costs only time
        write_atomically(_note(name), json.dumps(value).encode())


def _note(name: str) -> Path:
    from huggingface_hub import constants

    # Beside the hub cache, so that it goes along when that is copied to a machine with no internet.
    return Path(constants.HF_HOME, "stepgrid", f"{name}.json")
