"""A cache of small JSON values that are slow to work out, such as file hashes. It is safe to delete."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgrid._support._files import write_atomically


def read_cache(name: str) -> Any:
    """What `write_cache` saved under this name, or None."""
    try:
        return json.loads(cache_path(f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def write_cache(name: str, value: Any) -> None:
    with suppress(OSError):  # With a read-only home folder, the value is worked out again next time.
        write_atomically(cache_path(f"{name}.json"), json.dumps(value).encode())


def cache_path(name: str) -> Path:
    from huggingface_hub import constants

    # It lies beside the hub cache, so it goes along when that is copied to a machine with no internet.
    return Path(constants.HF_HOME, "stepgrid", name)
