"""A cache on disk of work that no weights affect: prepared tasks, and their tokenised plans.

An entry is a NumPy archive, which has a checksum for each array and is read without unpickling.
"""

import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from stepgrid._support._files import cache_path, digest, stamps_under, write_atomically
from stepgrid._support._messages import logger, reason

_FOLDER = "prepared"
MOST_BYTES = 2 * 10**9  # Beyond it, the entries that have gone unused for longest are deleted.
_LIBRARIES = ("lm_eval", "datasets", "jinja2", "numpy", "tokenizers", "transformers")


def read_prepared(key: Any) -> tuple[Any, dict[str, np.ndarray]] | None:
    """What `write_prepared` saved under this key, with this very code. The key is anything JSON can hold."""
    path = _path_of(key)
    try:
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as archive:
            arrays = dict(archive)
        name, facts = json.loads(arrays.pop("facts").tobytes())
    except FileNotFoundError:
        return None
    except Exception as error:  # A parser that is given damaged bytes may raise anything.
        logger.debug("%s is made again. %s", path, reason(error))
        return None
    with suppress(OSError):
        os.utime(path)
    return (facts, arrays) if name == path.name else None


def write_prepared(key: Any, facts: Any, arrays: Mapping[str, Any]) -> None:
    path, content = _path_of(key), io.BytesIO()
    np.savez(content, facts=np.frombuffer(json.dumps([path.name, facts]).encode(), np.uint8), **arrays)
    with suppress(OSError):  # With a read-only home folder, the work is done again next time.
        write_atomically(path, content.getvalue())
        total = 0
        statuses = {entry: entry.stat() for entry in path.parent.glob("*.npz")}
        for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime):
            if (total := total + statuses[entry].st_size) > MOST_BYTES:
                entry.unlink()


def _path_of(key: Any) -> Path:
    return cache_path(f"{_FOLDER}/{digest(key, code_version())}.npz")


@cache
def code_version() -> str:
    """It follows every edit to stepgrid's files, and every upgrade of a library that prepares text."""
    return digest(stamps_under(Path(__file__).parents[1]), list(map(metadata.version, _LIBRARIES)))
