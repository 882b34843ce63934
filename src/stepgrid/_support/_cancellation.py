"""Stopping work that runs on other threads."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(BaseException):
    """The work was called off. It is not an Exception, so it is never taken for a cell's failure."""


class Cancellation:
    """One thread cancels, and the threads that do the work check between their steps."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()
        self._stoppers: list[Callable[[], None]] = []
        self._condition: Callable[[], bool] = lambda: False

    def also_when(self, condition: Callable[[], bool]) -> "Cancellation":
        """For a part of the work, which can be called off alone too."""
        part = copy.copy(self)
        part._condition = condition
        return part

    def cancel(self) -> None:
        self._cancelled.set()
        for stop in list(self._stoppers):
            stop()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set() or self._condition()

    @contextmanager
    def stopping_with(self, stop: Callable[[], None]) -> Iterator[None]:
        """For a block that cannot check for itself. The thread that cancels calls `stop`."""
        self._stoppers.append(stop)
        try:
            self.check()
            yield
        finally:
            self._stoppers.remove(stop)

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Wait, unless the work is cancelled meanwhile."""
        self._cancelled.wait(seconds)
        self.check()


NEVER_CANCELLED = Cancellation()  # The default for work that nothing can call off.
