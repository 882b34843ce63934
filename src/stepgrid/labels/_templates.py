"""Names and paths with placeholders, such as `runs/{size}/seed{seed}/checkpoint-{step}`."""

import glob
import os
import re
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stepgrid._support import listing
from stepgrid.errors import InputError

_NUMBERS = ("seed", "step", "num_fewshot")
_NOT_WITHIN_A_NUMBER = r"(?!(?<=\d)\.?\d|(?<=\d[eE])-\d)"  # So {lr}-{optimizer} reads 3e-4-adam rightly.
# As trainers name checkpoints.
STEP_NAME = re.compile(r"(?:checkpoint|ckpt|step|global_step|iter)[-_]?(\d+)")


class Template:
    def __init__(self, text: str, allowed: Sequence[str] | None = None) -> None:
        """`{_}` stands for any text within one name. By default, any other word is a placeholder too."""
        self.text = text
        try:
            self._pieces = [piece[:2] for piece in string.Formatter().parse(text)]
        except ValueError as error:
            raise InputError(f"{text!r} is not a template: {error}. Double a literal brace.") from None
        self.fields: list[Any] = list(
            dict.fromkeys(name for _, name in self._pieces if name not in (None, "_"))
        )
        for name in self.fields:
            _check_placeholder(text, name, allowed)
        self._pattern, self._greedy_pattern = self._regex("+?"), self._regex("+")

    def _regex(self, repeat: str) -> str:
        """`repeat` says whether a hyperparameter takes as little of a name as it can, or as much."""
        pattern = ""
        for literal, field in self._pieces:
            pattern += re.escape(literal)
            if field == "_":
                pattern += "[^/]*?"
            elif field and f"(?P<{field}>" in pattern:
                pattern += f"(?P={field})"
            elif field in _NUMBERS:
                pattern += rf"(?P<{field}>\d+)"
            elif field in ("family", "size"):
                pattern += f"(?P<{field}>[^/]+?)"
            elif field:
                pattern += f"(?P<{field}>[^/]{repeat}){_NOT_WITHIN_A_NUMBER}"
        return pattern

    @property
    def glob(self) -> str:
        return "".join(glob.escape(text) + ("*" if name else "") for text, name in self._pieces)

    def fill(self, values: Mapping[str, Any]) -> str:
        try:
            return self.text.format(**values)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.text!r} cannot be filled in ({error}). Use plain placeholders."
            ) from None

    def match(self, name: str, *, tail: bool = False) -> dict[str, Any] | None:
        """The values that would fill the template to give `name` or, with `tail`, its last parts."""
        start = "(?:.*/)?" if tail else ""
        found = re.fullmatch(start + self._pattern, name)
        other = re.fullmatch(start + self._greedy_pattern, name)
        if not (found and other):
            return None
        if differing := [field for field in self.fields if found[field] != other[field]]:
            raise InputError(
                f"In {name}, {{{differing[0]}}} could be {found[differing[0]]!r} or {other[differing[0]]!r}. "
                "Put more of the name into the template, or use one placeholder for the whole of it."
            )
        return {k: int(v) if k in _NUMBERS else v for k, v in found.groupdict().items()}


def _check_placeholder(text: str, name: str, allowed: Sequence[str] | None) -> None:
    meant = name.lower().removesuffix("s")
    if allowed is not None and name not in allowed:
        remedy = f"Use only {listing(f'{{{known}}}' for known in allowed)}."
    elif not name.isidentifier():
        remedy = "Name it with a word, as in {seed} or {lr}."
    elif meant != name and meant in ("size", "seed", "step"):  # It would quietly become a hyperparameter.
        remedy = f"Write {{{meant}}} or, if it is a hyperparameter, call it something else."
    else:
        return
    raise InputError(f"{text!r} has the placeholder {{{name}}}. {remedy}")


class RunTemplate:
    """A path that exists is never a template, whatever braces it has."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links' names)
        is_plain = self.root.exists() or "{" not in str(self.root)
        self._template = None if is_plain else Template(self.root.as_posix())

    @property
    def is_plain(self) -> bool:
        return self._template is None

    @property
    def fields(self) -> list[str]:
        return self._template.fields if self._template else []

    @property
    def folder(self) -> Path:
        """The run's folder, or the last one before the first placeholder."""
        if self.is_plain:
            return self.root.parent if self.root.is_file() else self.root
        return next(path for path in self.root.parents if "{" not in str(path))

    def matches(self) -> list[tuple[dict[str, Any], Path]]:
        """The paths that exist now, each with what fills its placeholders."""
        if self._template is None:
            return [({}, self.root)] if self.root.exists() else []
        paths = map(Path, sorted(glob.glob(self._template.glob)))  # noqa: PTH207 (the pattern is absolute)
        matches = ((self._template.match(path.as_posix()), path) for path in paths)
        return [(values, path) for values, path in matches if values is not None]
