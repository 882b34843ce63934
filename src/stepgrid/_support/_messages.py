"""What users read: the log, warnings, reasons for failure, and suggestions."""

import difflib
import inspect
import logging
import os
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import humanize

from stepgrid.errors import StepgridError, StepgridWarning

_SECRETS = re.compile(
    r"\b(?:hf_|ghp_|AKIA)[A-Za-z0-9]{16,}|\bsk-[\w-]{20,}|(?<=Bearer )\S+|(?<=://)[^/\s@]+(?=@)"
)
_SECRET_NAME = r"secret|passw|api[-_]?key|access[-_]?key|credential|authorization"
_NAMED_SECRETS = re.compile(
    rf"""((?:{_SECRET_NAME})\w*["']?\s*(?::\s*str\s*)?[=:]\s*["'])[^"'\n]+"""
    r"""|(token["']?\s*(?::\s*str\s*)?[=:]\s*["'])[\w.-]{16,}""",  # A short token is a piece of text.
    re.IGNORECASE,
)
_SECRET_FLAGS = re.compile(
    rf"""(--[\w-]*(?:{_SECRET_NAME})[\w-]*(?:["'], ["']|[ =]))[^\s"']+""", re.IGNORECASE
)
_SECRET_VARIABLES = re.compile(rf"{_SECRET_NAME}|(token|_key)$", re.IGNORECASE)
_QUERIES = re.compile(r"(https?://[^\s?]+)\?[^\s'\")]+")  # signed links carry credentials
logger = logging.getLogger("stepgrid")
_LIBRARIES = ("datasets", "huggingface_hub", "lm_eval", "transformers")


def warn(message: str) -> None:
    """Warn from the line of the user's code that called into stepgrid."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("stepgrid.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StepgridWarning, stacklevel=level)


_announcer: ContextVar[Callable[[str], None]] = ContextVar("announcer", default=warn)


def announce(message: str) -> None:
    """Warn at once, of something that the user is now waiting for, even if they are on another machine."""
    _announcer.get()(message)


@contextmanager
def announcing_to(announcer: Callable[[str], None]) -> Iterator[None]:
    token = _announcer.set(announcer)
    try:
        yield
    finally:
        _announcer.reset(token)


def reason(error: BaseException) -> str:
    """An error as text that is safe to store and print."""
    prefix = "" if isinstance(error, StepgridError) else f"{type(error).__name__}: "
    return redact(f"{prefix}{error}".strip())


def reason_with_traceback(error: BaseException) -> str:
    """As `reason`. An error that stepgrid did not raise on purpose also keeps its traceback."""
    if isinstance(error, StepgridError):
        return reason(error)
    return f"{reason(error)}\n{traceback_of(error)}"


def traceback_of(error: BaseException) -> str:
    """Without the lines of code, which may hold a secret."""
    text = "".join(traceback.format_exception(error))
    return redact(re.sub(r'(?m)^([ |]*)(File ".*\n)(?:\1  .*\n)+', r"\1\2", text))


def redact(text: str) -> str:
    """The text without tokens, keys, passwords or signed links."""
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLES.search(name):
            text = text.replace(value, "***")
    text = _SECRET_FLAGS.sub(r"\1***", text)
    return _SECRETS.sub("***", _NAMED_SECRETS.sub(r"\1\2***", _QUERIES.sub(r"\1", text)))


def names_a_secret(name: str) -> bool:
    """Such as api_key. A name like think_end_token is that of a piece of text."""
    is_token = re.fullmatch(r"-*((hf|hub|auth|access|api)[-_])?token", name, re.IGNORECASE)
    return bool(is_token) or redact(f"{name}='a'").endswith("'***'")


def without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(key): without_secrets(each, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(each, name) for each in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    return "***" if names_a_secret(name) else redact(str(value))


def listing(values: Iterable[object], most: int = 6) -> str:
    texts = [str(value) for value in values]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def named_steps(steps: Iterable[object], most: int = 6) -> str:
    """Such as 'step 1000' or 'steps 0, 1000'."""
    steps = list(steps)
    return f"step{'' if len(steps) == 1 else 's'} {listing(steps, most)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def nearest(value: object, choices: Sequence[object]) -> str:
    """A sentence that offers valid choices in place of `value`."""
    if len(choices) <= 12:
        return f"Choose from {listing(choices, 12)}."
    numbers = [choice for choice in choices if isinstance(choice, int)]
    if isinstance(value, int) and numbers:
        return f"The nearest are {listing(sorted(sorted(numbers, key=lambda n: abs(n - value))[:3]))}."
    close = difflib.get_close_matches(str(value), [str(c) for c in choices], n=3, cutoff=0.4)
    return f"The nearest are {listing(close)}." if close else f"Choose from {listing(choices)}."


def in_bytes(size: float) -> str:
    """Such as '1.5 GB'."""
    return humanize.naturalsize(size)


def bar_interval() -> float:
    """Seconds between redraws of a progress bar. One that goes to a log file is redrawn seldom."""
    return 0.2 if "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)() else 30


def printable(text: str) -> str:
    """Text from users' files, or from a model, must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def described(value: Any) -> str:
    """A value by its type and shape. Its content could be huge."""
    if value is None:
        return "None"
    name = type(value).__name__
    if (shape := getattr(value, "shape", None)) is not None:
        return f"a value of type {name} with shape {tuple(shape)}"
    if isinstance(value, list | tuple | set | Mapping):
        return f"a value of type {name} with length {len(value)}"
    return f"a value of type {name}"


logger.addHandler(logging.NullHandler())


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
