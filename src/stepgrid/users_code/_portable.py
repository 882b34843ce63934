"""Taking a value to a worker with the user's own modules, and saying which code that was."""

import inspect
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from stepgrid._support import digest, logger, reason
from stepgrid.errors import InputError, RunError
from stepgrid.users_code._fingerprint import Fingerprint
from stepgrid.users_code._installed import files_named_in, release_of, unseen_reads


def describe_code(definitions: Sequence[Any]) -> dict[str, dict[str, str]]:
    """The `file`, `digest` and git `commit` of functions and classes, by their names.

    Code that was typed at a prompt has no source, and is left out. So is a method whose class is given.
    """
    described: dict[str, dict[str, str]] = {}
    texts: list[str] = []
    commit_in = cache(_commit_in)
    for definition in definitions:
        with suppress(OSError, TypeError, SyntaxError):
            code = getattr(definition, "__code__", definition)
            text, file = inspect.getsource(code), Path(inspect.getfile(code))
            if any(text in other for other in texts):
                continue
            texts.append(text)
            name = f"{definition.__module__}.{definition.__qualname__}"
            described[name if name not in described else f"{name}#{len(described)}"] = {
                "file": str(file),
                "digest": digest(text),
                "commit": commit_in(file.parent) if file.is_file() else "",
            }
    return described


def _commit_in(folder: Path) -> str:
    """It ends in "-dirty" if there are changes since. It is empty outside a repository."""
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return ""


@dataclass(frozen=True)
class UsersCode:
    """The code beyond stepgrid's own that a task runs."""

    modules: frozenset[str] = frozenset()  # The user's own modules.
    imported_late: frozenset[str] = frozenset()  # Those of them that a function imports as it runs.
    releases: Mapping[str, str] = field(default_factory=dict)  # The installed libraries that are in its key.
    described: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # See `describe_code`.
    names: frozenset[str] = frozenset()  # Every global and attribute that it mentions.
    files: Sequence[str] = ()  # That it names, and that a compiled library may read.
    unseen_reads: Sequence[str] = ()  # Its uses of such libraries, if it names no file.

    @classmethod
    def met_by(cls, *fingerprints: Fingerprint, releases: Mapping[str, str] | None = None) -> "UsersCode":
        def all_of(attribute: str) -> frozenset[str]:
            return frozenset(name for each in fingerprints for name in getattr(each, attribute) if name)

        late, names, files = all_of("imported_late"), all_of("names"), files_named_in(all_of("texts"))
        return cls(
            modules=all_of("own_modules") | late,
            imported_late=late,
            releases=releases or {},
            described=describe_code([code for each in fingerprints for code in each.own_code]),
            names=names,
            files=files,
            unseen_reads=unseen_reads(all_of("libraries"), names, files),
        )


class OtherReleaseError(RunError):
    """A worker lacks the release of a library that the caller has."""


class Portable:
    """Holds a value. When pickled it takes the user's modules along, and it is unpickled only on use.

    Unpickling imports large libraries and can fail, so it belongs in the task's thread, where a
    failure costs only that task's cells.
    """

    def __init__(self, value: Any, label: str, code: UsersCode) -> None:
        self._value, self._label, self.code = value, label, code
        # Dask may pickle a bag's workload again at any time, even while the value is in use.
        self._as_sent: bytes | None = None
        # They are held here, since two tasks from different folders can each have a module of one name.
        self._modules = {name: sys.modules[name] for name in code.modules if name in sys.modules}
        self._late_modules = {name: self._modules.get(name) for name in code.imported_late}
        self._in_use = {"run": threading.RLock(), "grade": threading.RLock()}

    @contextmanager
    def opened(self, stage: str = "run") -> Iterator[Any]:
        """The value. Within the block, importing one of the user's modules gives the caller's version.

        Workers that are threads of one process can share this object. A measure may keep state as it
        runs, as lm-eval's tasks do, so they take turns at each stage.
        """
        with self._in_use[stage]:
            if self._value is None and self._as_sent:
                self._check_releases()
                self._value, self._late_modules = pickle.loads(self._as_sent)
            with _standing_in(self._late_modules):
                yield self._value

    def __getstate__(self) -> tuple[str, UsersCode, bytes]:
        return self._label, self.code, self._as_sent or self._pickle()

    def __setstate__(self, state: tuple[str, UsersCode, bytes]) -> None:
        label, code, pickled = state
        Portable.__init__(self, None, label, code)
        self._as_sent = pickled

    def _pickle(self) -> bytes:
        late = self._late_modules
        with _standing_in(self._modules), _pickling_by_value(self.code.modules):
            if late:
                try:
                    return cloudpickle.dumps((self._value, late))
                except Exception as error:  # Pickling runs arbitrary code.
                    logger.debug("Workers must import the modules of %s. %s", self._label, reason(error))
            try:
                # If a module holds something like a lock, the worker must import its own copy afresh.
                return cloudpickle.dumps((self._value, dict.fromkeys(late)))
            except Exception as error:
                raise InputError(
                    f"{self._label} cannot be sent to workers ({reason(error)}). "
                    "Open files, locks and connections inside its code, not beside it."
                ) from error

    def _check_releases(self) -> None:
        for name, expected in self.code.releases.items():
            found = release_of(name)
            if found.partition("+")[0] != expected.partition("+")[0]:
                raise OtherReleaseError(
                    f"{self._label} uses {name}, which is {expected} for the caller but {found} on this "
                    "worker. Install the same release on both."
                )


@contextmanager
def _pickling_by_value(names: frozenset[str]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules and name not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@contextmanager
def _standing_in(modules: Mapping[str, ModuleType | None]) -> Iterator[None]:
    """Put these in place of any that the worker imported earlier. None only takes the earlier one away."""
    names = [name for name, module in modules.items() if not module or sys.modules.get(name) is not module]
    earlier = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules.update({name: module for name in names if (module := modules[name]) is not None})
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(earlier)
