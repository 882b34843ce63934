"""What a command writes to standard error: warnings, errors and, with --verbose, the log."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from stepgrid._support import logger, redact
from stepgrid.errors import StepgridWarning


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)  # This clears a progress bar's line first.


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show stepgrid's warnings without the file and line that raised them."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def show_plainly(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, StepgridWarning):
                say(f"warning: {message}")
            else:
                show(message, category, *rest)

        warnings.showwarning = show_plainly  # type: ignore[assignment]
        yield


@contextmanager
def logging_shown(verbose: bool) -> Iterator[None]:
    if not verbose:
        yield
        return
    handler, level = _TerminalHandler(), logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(redact(self.format(record)))
