"""Where a model's files are, on the hub or on disk, and the user's own function to load them."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgrid._support import digest, listing
from stepgrid.errors import InputError, NotFoundError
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
        code_digest = fingerprint.of(function)
        if fingerprint.obstacles:
            raise InputError(
                f"The load function {name} uses {listing(dict.fromkeys(fingerprint.obstacles))}, so there is "
                "no telling whether it has changed since results were stored. Make that inside the function."
            )
        used = UsersCode.met_by(fingerprint, releases=installed_releases(fingerprint.libraries))
        return cls(name, digest(code_digest, used.releases), Portable(function, name, used))

    def __call__(self, path: Path) -> Any:
        with (
            self.function.opened() as function,
            following_reads(self.digest, function, mentioned=self.function.code.files, left_out=[path]),
        ):
            return call_as_user(function, path)


@dataclass(frozen=True, slots=True)
class Branch:
    repo: str
    revision: str = "main"

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision}"


Source = Branch | Path  # A path is a folder or a single file.


@dataclass(frozen=True, slots=True, kw_only=True)
class Location:
    """All that is needed to fetch and load one model."""

    source: Source
    tokenizer: Source | None = None  # Given only where the tokenizer is not with the weights.
    base: Source | None = None  # The model under a PEFT adapter.
    config: str | None = None  # As JSON. Given only where it is not read from beside the weights.
    model_key: str | None = None  # Which model it is, where the files hold several.
    loader: Loader | None = None  # The user's own way to load it.
    original: Path | None = None  # Where the trainer wrote it, if `source` is a copy that `watch` holds.
    clean_cache: bool = False
    trust_remote_code: bool = False

    @property
    def path(self) -> Path:
        """The source of one that is known to be on disk."""
        assert isinstance(self.source, Path)
        return self.source

    @property
    def parts(self) -> dict[str, Source]:
        """Each place that files come from, by its role."""
        parts = {"model": self.source, "tokenizer": self.tokenizer, "base": self.base}
        return {role: source for role, source in parts.items() if source is not None}

    @property
    def origin(self) -> str:
        """What stored results say of where it came from."""
        return " + ".join(map(str, (self.parts | {"model": self.original or self.source}).values()))

    def join_versions(self, versions: list[str]) -> str:
        """The version of the whole model, given the commit or digest of each of its parts."""
        ways_to_load = [
            self.trust_remote_code and "code",
            self.config and f"config-{digest(self.config)}",
            self.model_key and f"model-{digest(self.model_key)}",
            self.loader and f"load-{self.loader.digest}",
        ]
        return "+".join([*versions, *(way for way in ways_to_load if isinstance(way, str))])

    def split_version(self, version: str | None) -> dict[str, str]:
        """The commit or digest of each part, by its role."""
        return dict(zip(self.parts, version.split("+"), strict=False)) if version else {}


def source_named(name: str | os.PathLike[str], revision: str | None = None) -> Source:
    """A folder if there is one, and otherwise a hub repo, as `repo` or `repo@revision`."""
    if (path := Path(name).expanduser()).is_dir():
        return path.absolute()
    repo, _, pinned = str(name).partition("@")
    if not isinstance(name, str) or not is_repo_id(repo):
        raise NotFoundError(f"{name} is neither a folder nor the name of a hub repo.")
    return Branch(repo, pinned or revision or "main")


def is_repo_id(name: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) is not None and ".." not in name
