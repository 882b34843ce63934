"""Borrowing settings that libraries keep for the whole process, and giving them back."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# torch, transformers and lm-eval keep seeds, precision and hooks in globals. Code that changes those
# holds this lock until it has put them back, so that sweeps on different threads cannot mix them up.
# A user's function or measure never runs under it, and so may start a sweep of its own.
PROCESS_SETTINGS_LOCK = threading.RLock()


@contextmanager
def patched(owner: Any, name: str, value: Any, lock: Any = PROCESS_SETTINGS_LOCK) -> Iterator[None]:
    """Replace an attribute of a module or object for the length of a block."""
    with lock:
        was_its_own, original = name in vars(owner), getattr(owner, name)
        setattr(owner, name, value)
        try:
            yield
        finally:
            if was_its_own:
                setattr(owner, name, original)
            else:
                delattr(owner, name)


@contextmanager
def seeded(python_seed: int, numpy_seed: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
