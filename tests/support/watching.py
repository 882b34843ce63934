"""What the tests of `watch` share, so that none of them depends on how long anything takes."""

import time
from contextlib import contextmanager

import pytest

from stepgrid.sweep import Watch


def wait_for(condition, patience=120):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def held_in(out):
    return [path.parent for path in out.glob(".held/*/*/hold.json")]


@contextmanager
def stop_after(count):
    """Presses Ctrl-C once so many checkpoints have finished."""
    finish, finished = Watch._finish, []

    def counting(watch, result):
        finish(watch, result)
        finished.append(result)
        if len(finished) == count:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Watch, "_finish", counting)
        yield
