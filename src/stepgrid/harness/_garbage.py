"""Keeping Python's garbage collector from searching the same live objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from stepgrid._support import PROCESS_SETTINGS_LOCK

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python 3.11 waits for 700.


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work that makes many objects which stay alive, such as building requests.

    By default that sets off full collections, and each visits every object of torch and transformers.
    """
    with PROCESS_SETTINGS_LOCK:
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            yield
        finally:
            gc.set_threshold(*usual)
