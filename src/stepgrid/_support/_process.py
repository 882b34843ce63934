"""Borrowing settings that libraries keep for the whole process, and giving them back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# torch, transformers and lm-eval keep seeds, precision and hooks in globals. Code that changes those
# holds this lock until it has put them back, so that sweeps on different threads cannot mix them up.
# A user's function or measure never runs under it, and so may start a sweep of its own.
PROCESS_SETTINGS_LOCK = threading.RLock()


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute of a module or object for the length of a block."""
    with PROCESS_SETTINGS_LOCK:
        was_its_own, original = name in vars(owner), getattr(owner, name)
        setattr(owner, name, value)
        try:
            yield
        finally:
            if was_its_own:
                setattr(owner, name, original)
            else:
                delattr(owner, name)
