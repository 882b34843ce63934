"""Following the files, folders and environment variables that a user's code reads as it runs.

A cell records their names, and one digest of what they held. It is reused only while that digest matches.
Python tells an audit hook of each file that is opened. Such a hook cannot be removed, so what it needs
belongs to the process.
"""

import hashlib
import importlib.util
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from stepgrid._support import digest, hash_files
from stepgrid.users_code._installed import READ_BY_COMPILED_CODE, is_library, is_stepgrid

Kind = Literal["file", "presence", "folder", "variable"]
_Touch = tuple[Kind, Any, bool]  # What an event touches: its kind, its path or name, and whether it is read.

_UNFOLLOWED = "null"  # The record of reads that could not all be followed. It is never current.
_MOST_NAMES = 1000
_NOT_DATA = ("/proc/", "/sys/", "/dev/")
_READ_CODE = ("linecache", "zipimport")  # They read for tracebacks, and for libraries.
_IN_A_VERSION = re.compile(
    r"(pytorch_|adapter_)?model.*\.(safetensors|bin)(\.index\.json)?|(generation_|adapter_|tokenizer_)?config\.json"
    r"|tokenizer\.(json|model)|vocab\.\w+|merges\.txt|(special_tokens_map|added_tokens)\.json|chat_template\.\w+"
)
_ENVIRONMENT = type(os.environ)


@dataclass
class _Reads:
    """All that one piece of code has read in this process. What it read for one cell may serve the next."""

    states: dict[tuple[Kind, str], Any] = field(default_factory=dict)  # Each as it was when last read.
    outputs: set[tuple[Kind, str]] = field(default_factory=set)  # It wrote these before it read them.
    are_incomplete: bool = False

    def note_reading(self, kind: Kind, name: str) -> None:
        if _absolute(kind, name) in self.outputs:
            return
        if (kind, name) in self.states or len(self.states) < _MOST_NAMES:
            self.states[kind, name] = _state_of(kind, name)
        else:
            self.are_incomplete = True

    def note_writing(self, kind: Kind, name: str) -> None:
        """A file that the code makes because it found none is no output: from then on it reads that one."""
        if self.states.get(("presence", name)) is False:
            del self.states["presence", name]
        else:
            self.outputs |= {_absolute(kind, name), _absolute("presence", name)}


@dataclass(eq=False)
class _Watch:
    """One stretch of a user's code."""

    reads: _Reads
    left_out: Collection[Path]
    of_checkpoint: _Reads  # What it reads within those, beyond the files of their version.
    package: str  # That the code is in. It may be an installed one.
    thread: int = field(default_factory=threading.get_ident)
    earlier_threads: Collection[int | None] = field(
        default_factory=lambda: {thread.ident for thread in threading.enumerate()}
    )

    @property
    def covers_this_thread(self) -> bool:
        return threading.get_ident() == self.thread or threading.get_ident() not in self.earlier_threads


_reads_by_identity: dict[str, _Reads] = {}
_watches: list[_Watch] = []
_lock = threading.Lock()
_this_thread = threading.local()


@contextmanager
def following_reads(
    identity: str,
    code: object,
    *,
    mentioned: Iterable[str] = (),
    left_out: Collection[Path] = (),
    checkpoint: str = "",
) -> Iterator[None]:
    """Note what a user's code reads within the block.

    Args:
        identity: A digest of the code, by which `record_of_reads` is asked.
        code: The function or the measure.
        mentioned: Files that it names, and that a compiled library may open without telling Python.
        left_out: The checkpoint's own folders. Its version stands for its weights, config and tokenizer.
        checkpoint: An identity for whatever else is read there, which serves no other checkpoint.
    """
    _install_hook()
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    of_checkpoint = _reads_by_identity.setdefault(checkpoint, _Reads()) if checkpoint else _Reads()
    watch = _Watch(_reads_by_identity.setdefault(identity, _Reads()), left_out, of_checkpoint, package)
    before = {name: _state_of("file", name) for name in mentioned}
    with _lock:
        _watches.append(watch)
        _follow_lookups(True)
    try:
        yield
    finally:
        with _lock:
            _watches.remove(watch)
            _follow_lookups(bool(_watches))
        for name, state in before.items():
            if _state_of("file", name) != state:
                watch.reads.note_writing("file", name)
            elif state is not None:
                watch.reads.note_reading("file", name)


def call_as_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """What the function reads counts as the user's, even if it is an installed library's function."""
    return function(*arguments)


def record_of_reads(identities: Iterable[str], earlier: str = "") -> str:
    """A line of JSON for each of these pieces of code that has read anything, and the `earlier` lines."""
    lines = set(earlier.splitlines())
    for identity in identities:
        reads = _reads_by_identity.get(identity, _Reads())
        if reads.are_incomplete:
            lines.add(_UNFOLLOWED)
        elif states := dict(sorted(reads.states.items())):
            lines.add(json.dumps({"names": list(states), "digest": _digest_of(states)}))
    return "\n".join(sorted(lines))


def names_read(record: str) -> list[tuple[Kind, str]]:
    entries = filter(None, map(json.loads, record.splitlines()))
    return sorted({(kind, name) for entry in entries for kind, name in entry["names"]})


class CurrentReads:
    """Compares records of reads with what is there now. It looks at each thing once."""

    def __init__(self) -> None:
        self._state_of = cache(_state_of)

    def match(self, record: str) -> bool:
        return all(map(self._matches, map(json.loads, record.splitlines())))

    def _matches(self, entry: dict[str, Any] | None) -> bool:
        if entry is None:
            return False
        states = {(kind, name): self._state_of(kind, name) for kind, name in entry["names"]}
        return _digest_of(states) == entry["digest"]


def _state_of(kind: Kind, name: str) -> Any:
    """None stands for what is not there, which can decide a number too."""
    if kind == "variable":
        return os.environb.get(os.fsencode(name))
    path = Path(name)
    try:
        if kind == "presence":
            return os.access(name, os.F_OK)
        if kind == "folder":
            names = (entry.name for entry in path.iterdir())
            return sorted(entry for entry in names if not entry.startswith((".", "__pycache__")))
        return hash_files(path.parent, [path.name])[path.name] if path.is_file() else None
    except (OSError, ValueError):
        return None


def _digest_of(states: dict[tuple[Kind, str], Any]) -> str:
    variables = {name: state for (kind, name), state in states.items() if kind == "variable"}
    others = [state for (kind, _), state in states.items() if kind != "variable"]
    return digest(others, _slow_digest(repr(variables)) if variables else None)


@lru_cache(256)
def _slow_digest(text: str) -> str:
    """A variable may hold a password, which should not be found by trying guesses against the store."""
    return hashlib.scrypt(text.encode(), salt=b"stepgrid", n=2**14, r=8, p=1).hex()


def _absolute(kind: Kind, name: str) -> tuple[Kind, str]:
    return kind, name if kind == "variable" else os.path.abspath(name)  # noqa: PTH100 (no link is followed)


class _FollowedEnvironment(_ENVIRONMENT):  # type: ignore[misc,valid-type]
    """The class of `os.environ` while a user's code runs.

    That may end while another thread is in one of these methods, after which `super()` would fail.
    """

    def __getitem__(self, name: str) -> str:
        for watch in _watches_of_caller(sys._getframe(1)):
            watch.reads.note_reading("variable", name)
        return _ENVIRONMENT.__getitem__(self, name)

    def __setitem__(self, name: str, value: str) -> None:
        _ENVIRONMENT.__setitem__(self, name, value)
        for watch in _watches_of_caller(sys._getframe(1)):
            watch.reads.note_writing("variable", name)


def _followed(check: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(check)
    def checking(path: Any, **options: Any) -> bool:
        caller = sys._getframe(1)
        _hear("checked", (path, _package_of(caller), _is_library(caller.f_code.co_filename)))
        return check(path, **options)

    return checking


# Python tells its hook nothing of these.
_CHECKS = [
    (owner, name, getattr(owner, name), _followed(getattr(owner, name)))
    for owner, names in ((os.path, ("exists", "isfile", "isdir")), (Path, ("exists", "is_file")))
    for name in names
]


def _follow_lookups(is_on: bool) -> None:
    os.environ.__class__ = _FollowedEnvironment if is_on else _ENVIRONMENT
    for owner, name, usual, followed in _CHECKS:
        setattr(owner, name, followed if is_on else usual)


def _watches_of_caller(frame: FrameType) -> list[_Watch]:
    """Libraries read many variables that only say how to run, so only the code's own reading counts."""
    while frame.f_back and _package_of(frame) in ("os", "collections", "posixpath", "pathlib"):
        frame = frame.f_back
    is_own = not _is_library(frame.f_code.co_filename)
    return [
        watch
        for watch in list(_watches)
        if watch.covers_this_thread and (is_own or watch.package == _package_of(frame) != "stepgrid")
    ]


@cache
def _install_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in _EVENTS or getattr(_this_thread, "is_noting", False):
        return
    _this_thread.is_noting = True  # Noting a file opens it.
    try:
        watches = [watch for watch in list(_watches) if watch.covers_this_thread]
        caller = sys._getframe(2 if event == "checked" else 1)
        if not (watches and _is_for_users_code(caller)):
            return
        if event == "os.fork":  # What the child reads is never heard of here.
            for watch in watches:
                watch.reads.are_incomplete = True
        touched = _of_import(event, arguments) if _is_importing(caller) else _EVENTS[event](*arguments)
        for kind, path, is_read in touched:
            _note(watches, kind, path, is_read=is_read)
    finally:
        _this_thread.is_noting = False


def _note(watches: list[_Watch], kind: Kind, path: Any, *, is_read: bool) -> None:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in (name := os.fsdecode(path)):
        return  # It is a file that is open already, or none at all.
    _, whole = _absolute(kind, name)
    if kind != "variable" and (
        f"{whole}/".startswith(_NOT_DATA) or is_library(f"{whole}/") or is_stepgrid(whole)
    ):
        return
    for watch in watches:
        if kind == "variable" or not any(map(Path(whole).is_relative_to, watch.left_out)):
            reads = watch.reads
        elif kind == "folder" or _IN_A_VERSION.fullmatch(Path(whole).name) or Path(whole) in watch.left_out:
            continue
        else:
            reads = watch.of_checkpoint
        (reads.note_reading if is_read else reads.note_writing)(kind, name)


def _is_importing(frame: FrameType | None) -> bool:
    """Whether an import lies between this frame and the user's code."""
    while frame and (_is_library(frame.f_code.co_filename) or frame.f_code.co_filename.startswith("<frozen")):
        if frame.f_code.co_filename.startswith("<frozen importlib") or _package_of(frame) == "importlib":
            return True
        frame = frame.f_back
    return False


def _of_import(event: str, arguments: tuple[Any, ...]) -> list[_Touch]:
    """A module that is found only as the code runs is in no fingerprint, so it counts as a file."""
    path = arguments[0] if event == "open" and isinstance(arguments[0], str) else ""
    with suppress(ValueError):
        path = importlib.util.source_from_cache(path)
    return [("file", path, True)] if path.endswith(".py") else []


def _is_for_users_code(frame: FrameType | None) -> bool:
    """Whoever called the library decides. A thread that the user's code started may have no such frame."""
    while frame:
        file = frame.f_code.co_filename
        if _package_of(frame) in _READ_CODE:
            return False
        if is_stepgrid(file):
            return frame.f_code is call_as_user.__code__
        if not (_is_library(file) or file.startswith("<frozen")):
            return True
        frame = frame.f_back
    return True


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _opened(path: Any, mode: Any, flags: int) -> list[_Touch]:
    is_output = flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and mode is None)
    return [("file", path, not is_output)]


def _checked(path: Any, package: str, is_by_a_library: bool) -> list[_Touch]:
    """A library makes sure that a file is there before it has compiled code read it."""
    if not isinstance(path, str | os.PathLike):
        return []
    if not is_by_a_library:
        return [("presence", path, True)]
    if package == "pandas" and Path(path).is_dir():  # A folder of Parquet files.
        inside = [Path(path), *Path(path).rglob("*")]
        return [("folder" if entry.is_dir() else "file", entry, True) for entry in inside]
    is_read_unseen = str(path).endswith(READ_BY_COMPILED_CODE) and Path(path).is_file()
    return [("file", path, True)] if is_read_unseen else []


def _given_to_program(words: Any) -> list[_Touch]:
    """Another program may read any file or variable that its command names."""
    words = list(map(os.fsdecode, [words] if isinstance(words, str | bytes | os.PathLike) else words))
    named = (part for word in words for part in (word, *word.replace("=", " ").split()))
    files = [word for word in named if os.path.isfile(word)]  # noqa: PTH113 (takes any text)
    variables = re.findall(r"\$\{?(\w+)", " ".join(words))
    return [*(("file", name, True) for name in files), *(("variable", name, True) for name in variables)]


_is_library = lru_cache(4096)(is_library)

# From the arguments of each of Python's audit events: what it touches.
_EVENTS: dict[str, Callable[..., list[_Touch]]] = {
    "open": _opened,
    "checked": _checked,
    "os.fork": list,
    "os.rename": lambda old, new, *_: [("file", new, False)],
    "os.mkdir": lambda path, *_: [] if os.path.exists(path) else [("folder", path, False)],  # noqa: PTH110
    "os.listdir": lambda path: [("folder", path or ".", True)],
    "os.scandir": lambda path: [("folder", path or ".", True)],
    "sqlite3.connect": lambda path: [("file", path, True)],
    "subprocess.Popen": lambda program, words, *_: _given_to_program(words),
    "os.system": _given_to_program,
}
