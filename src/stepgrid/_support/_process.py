"""Borrowing settings that libraries keep for the whole process, and giving them back."""

import gc
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# torch, transformers and lm-eval keep seeds, precision and hooks in globals. Code that changes those
# holds this lock until it has put them back, so that sweeps on different threads cannot mix them up.
# A user's function or measure never runs under it, and so may start a sweep of its own.
PROCESS_SETTINGS_LOCK = threading.RLock()

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python 3.11 waits for 700.
_DRAWING_ON_OTHER_THREADS = (  # To sample a result's size, pick a peer, or vary a delay.
    "dask.sizeof",
    "distributed.comm.core",
    "distributed.scheduler",
    "distributed.utils_comm",
    "distributed.worker",
    "tornado.ioloop",
    "urllib3.util.retry",
)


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
    _give_other_threads_their_own_generators()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _give_other_threads_their_own_generators() -> None:
    """Dask and downloads go on while a cell runs, and would take numbers out of its seeded sequence."""
    for name in _DRAWING_ON_OTHER_THREADS:
        module = sys.modules.get(name)
        if getattr(module, "random", None) is random:
            vars(module)["random"] = random.Random()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work that makes many objects which stay alive, such as importing torch or building requests.

    By default that sets off full garbage collections, and each visits every object of every library.
    """
    usual = gc.get_threshold()
    if usual[0] == _OBJECTS_BETWEEN_COLLECTIONS:  # An outer block, or another thread, will put it back.
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
