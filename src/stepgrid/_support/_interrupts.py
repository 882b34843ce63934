"""Interrupting code that does not check for cancellation, such as a user's."""

import ctypes
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

# Graders set alarms of their own, so SIGALRM will not do. Hardly any program uses this one.
_WAKE_UP = getattr(signal, "SIGURG", None)


class TimedOut(BaseException):
    """It is not an Exception, so that the code which it interrupts does not catch it."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise TimedOut in a block that runs for longer, and again each second until the block ends.

    On the main thread that cuts short a sleep or a wait too. Nothing interrupts a call into compiled code.
    """
    if seconds is None:
        yield
        return
    thread, has_ended, is_late = threading.get_ident(), threading.Event(), threading.Event()
    by_signal = _WAKE_UP if _is_main_thread() else None
    interrupting, imports_outside = threading.Lock(), _imports_under_way(thread)

    def on_signal() -> None:
        if is_late.is_set() and not has_ended.is_set():
            raise TimedOut

    def watch() -> None:
        while not has_ended.wait(1 if is_late.is_set() else seconds):
            with interrupting:
                if has_ended.is_set():
                    return
                # A module that is left half made would fail every later task.
                if _imports_under_way(thread) > imports_outside:
                    continue
                is_late.set()
                if by_signal:
                    signal.pthread_kill(thread, by_signal)
                else:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread), ctypes.py_object(TimedOut)
                    )

    with _handling(by_signal, on_signal) if by_signal else nullcontext():
        try:
            threading.Thread(target=watch, daemon=True).start()
            yield
        finally:
            try:
                has_ended.set()
            finally:  # An interruption that was already on its way arrives here at the latest.
                with interrupting:
                    has_ended.set()
    if is_late.is_set():  # The block caught it, and so may have taken it for a wrong answer.
        raise TimedOut


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """A batch queue ends a job with SIGTERM. A program that has a handler of its own keeps that."""
    this_process = os.getpid()

    def on_signal() -> None:
        if os.getpid() == this_process:
            raise KeyboardInterrupt
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A forked child is to end as it would have.
        signal.raise_signal(signal.SIGTERM)

    is_free = _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with _handling(signal.SIGTERM, on_signal) if is_free else nullcontext():
        yield


@contextmanager
def _handling(number: int, handler: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous or signal.SIG_DFL)


def _imports_under_way(thread: int) -> int:
    was_collecting = gc.isenabled()
    gc.disable()  # In Python 3.11, a collection within this call can deadlock.
    try:
        frames = traceback.walk_stack(sys._current_frames()[thread])
    finally:
        if was_collecting:
            gc.enable()
    return sum(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
