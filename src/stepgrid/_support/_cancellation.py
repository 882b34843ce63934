"""Stopping work that runs on other threads."""

import threading


class Cancelled(BaseException):
    """The work was called off. It is not an Exception, so it is never taken for a cell's failure."""


class Cancellation:
    """One thread cancels, and the threads that do the work check between their steps."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Wait, unless the work is cancelled meanwhile."""
        self._cancelled.wait(seconds)
        self.check()


NEVER_CANCELLED = Cancellation()  # The default for work that nothing can call off.
