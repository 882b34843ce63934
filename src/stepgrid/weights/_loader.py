"""A user's own function from a checkpoint's path to a torch module."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgrid._support import digest, listing
from stepgrid.errors import InputError
from stepgrid.users_code import (
    CodeLoader,
    Fingerprint,
    Portable,
    UsersCode,
    call_as_user,
    following_reads,
    installed_releases,
    names_code,
)


@dataclass(frozen=True)
class Loader:
    """It travels to workers with the user's modules that it needs. Two are equal if their code is."""

    name: str = field(compare=False)
    digest: str
    function: Portable = field(compare=False, repr=False)

    @classmethod
    def of(cls, function: Callable[[Path], Any] | str) -> "Loader":
        """`function` may be given by name, as in "mine.py:load"."""
        if isinstance(function, str) and names_code(function):
            code = CodeLoader()
            with code.surroundings(function):
                return cls.of(code.load(function))
        if not callable(function):
            raise InputError(
                "load must be a function from a checkpoint's path to a torch module, or the name of one, "
                f"such as 'mine.py:load', not {function!r:.80}."
            )
        named = getattr(function, "func", function)  # A partial has no name of its own.
        name, fingerprint = getattr(named, "__name__", type(named).__name__), Fingerprint()
        own_digest = fingerprint.of(function)
        if fingerprint.obstacles:
            raise InputError(
                f"The load function {name} uses {listing(dict.fromkeys(fingerprint.obstacles))}, so there is "
                "no telling whether it has changed since results were stored. Make that inside the function."
            )
        used = UsersCode.met_by(fingerprint, releases=installed_releases(fingerprint.libraries))
        return cls(name, digest(own_digest, used.releases), Portable(function, name, used))

    def __call__(self, path: Path) -> Any:
        with (
            self.function.opened() as function,
            following_reads(self.digest, function, mentioned=self.function.code.files, left_out=[path]),
        ):
            return call_as_user(function, path)
