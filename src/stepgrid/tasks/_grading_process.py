"""A process whose main thread grades, for a worker or a caller that is not on its own main thread.

It is started with `subprocess`, since `multiprocessing` allows no children to a daemon, such as a worker.
"""

import multiprocessing
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection

import cloudpickle

from stepgrid._support import Cancellation, reason_with_traceback
from stepgrid.errors import RunError
from stepgrid.results import CellResult
from stepgrid.tasks._running import Ungraded, grade_task
from stepgrid.tasks._task import Task

# Ctrl-C in a terminal reaches this process too, but only its parent should answer it.
_PROGRAM = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))
"""


class GradingProcess:
    """It starts on first use, grades one cell at a time, and ends when it is closed or its parent dies."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation, self._in_use = cancellation, threading.Lock()
        self._connection: Connection | None = None
        self._sent: set[str] = set()  # The labels of the tasks that it already has.

    def grade(self, task: Task, ungraded: Ungraded) -> CellResult:
        if task.grading == "anywhere" or _is_on_a_free_main_thread():
            return grade_task(task, ungraded)
        with self._in_use:
            self._cancellation.check()
            request = cloudpickle.dumps((task.label, None if task.label in self._sent else task, ungraded))
            try:
                answer = self._ask(request)
            except (EOFError, OSError):
                self.close()
                raise RunError(
                    f"The process that was grading {task.label} died. Its output may say why."
                ) from None
            except BaseException:
                self.close()
                raise
            self._sent.add(task.label)
        if isinstance(answer, str):
            raise RunError(answer)
        return answer

    def close(self) -> None:
        if self._connection:
            self._connection, self._sent = None, set()
            self._stop()

    def _ask(self, request: bytes) -> CellResult | str:
        connection = self._connection or self._start()
        connection.send_bytes(request)
        while not connection.poll(0.1):
            self._cancellation.check()
        return connection.recv()

    def _start(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._connection = Connection(ours.detach())
        self._stop = weakref.finalize(self, _end, process)
        return self._connection


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _is_on_a_free_main_thread() -> bool:
    return (
        threading.current_thread() is threading.main_thread() and not multiprocessing.current_process().daemon
    )


def serve(descriptor: int) -> None:
    """The grading process's own loop. It answers with a finished cell, or with what went wrong."""
    connection = Connection(descriptor)
    tasks: dict[str, Task] = {}
    with suppress(EOFError, OSError):
        while True:
            label, task, ungraded = pickle.loads(connection.recv_bytes())
            try:
                answer: CellResult | str = grade_task(tasks.setdefault(label, task), ungraded)
            except Exception as error:
                answer = reason_with_traceback(error)
            connection.send(answer)
