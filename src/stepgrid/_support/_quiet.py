"""Keeping the libraries' logs off the screen while stepgrid, and not the user, is calling them."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIBRARIES = ("datasets", "huggingface_hub", "lm_eval", "transformers")


@contextmanager
def quiet() -> Iterator[None]:
    """Drop what the libraries log from this thread, unless the `stepgrid` logger is set to DEBUG.

    No logger's level is changed, so users' code on other threads is heard as usual.
    """
    if logging.getLogger("stepgrid").level == logging.DEBUG:
        yield
        return
    this_thread = threading.get_ident()

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != this_thread or record.name.partition(".")[0] not in _LIBRARIES

    handlers = [handler for name in ("", *_LIBRARIES) for handler in logging.getLogger(name).handlers]
    handlers += [logging.lastResort] if logging.lastResort else []
    for handler in handlers:
        handler.addFilter(is_wanted)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_wanted)
