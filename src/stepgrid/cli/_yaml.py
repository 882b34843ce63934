"""A YAML file whose entries know their lines, so that an error can point at one."""

import datetime
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepgrid._support import in_bytes, listing, reason
from stepgrid.errors import InputError, NotFoundError, StepgridError

_MOST_BYTES, _MOST_VALUES, _MOST_NESTING = 10**6, 20_000, 32
_HOW_TO_WRITE = (
    "Indent with spaces, and put quotes around text that starts with a brace or stands within brackets."
)


@dataclass(frozen=True)
class Entry:
    """A value in the file."""

    node: Any
    file: str
    line: int

    @classmethod
    def read(cls, path: Path) -> "Entry":
        from ruamel.yaml import YAML, YAMLError

        if not path.is_file():
            raise NotFoundError(f"There is no file {path}. Check the path.")
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} has over {in_bytes(_MOST_BYTES)}. Name many runs with one template.")
        try:
            content = path.read_bytes()
            _check_extent(YAML().parse(content), path)
            return cls(YAML().load(content), str(path), 1)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{path} has a date or a number that is not one. Put quotes around it. {reason(error)}"
            ) from None
        except YAMLError as error:
            if (mark := getattr(error, "problem_mark", None)) is None:
                raise InputError(f"{path} is not text in UTF-8. Save it as that. {reason(error)}") from None
            problem = getattr(error, "problem", "")
            advice = "Keep one of the two." if "duplicate key" in problem else _HOW_TO_WRITE
            raise InputError(
                f"{path}, line {mark.line + 1}, is not valid YAML: {problem}. {advice}"
            ) from None

    @property
    def value(self) -> Any:
        """As plain Python."""
        from ruamel.yaml.scalarbool import ScalarBoolean

        if isinstance(self.node, Mapping):
            return {key: entry.value for key, entry in self.entries().items()}
        if isinstance(self.node, list):
            return [entry.value for entry in self.members()]
        if isinstance(self.node, bool | ScalarBoolean):
            return bool(self.node)
        if self.node is None:
            return None
        for kind in int, float, str:
            if isinstance(self.node, kind):
                return kind(self.node)
        if isinstance(self.node, datetime.date):  # A run may well be called 2026-12-01.
            return str(self.node)
        raise self.error("Tags such as !!python are not read. Give text, numbers, lists and mappings.")

    def entries(self, allowed: Collection[str] | None = None, of: str = "this") -> dict[str, "Entry"]:
        """Of a mapping, by key."""
        if not isinstance(self.node, Mapping):
            raise self.error(f"Expected lines such as `key: value` for {of}, but found {self.node!r:.60}.")
        places = self._places()  # A key that was merged in from an anchor has none.
        entries = {
            str(key): Entry(node, self.file, places[key][0] + 1 if key in places else self.line)
            for key, node in self.node.items()
        }
        for key, entry in entries.items():
            if allowed is not None and key not in allowed:
                raise entry.error(_not_a_key(key, of, allowed))
        return entries

    def members(self) -> list["Entry"]:
        """Of a list. Any other value is a list of one."""
        if not isinstance(self.node, list):
            return [] if self.node is None else [self]
        return [Entry(node, self.file, self._places()[at][0] + 1) for at, node in enumerate(self.node)]

    def one_key_of(self, keys: Collection[str], of: str) -> tuple[str, str]:
        """Which of these keys a mapping has, and its text."""
        entries = self.entries(of=of)
        found = [key for key in keys if key in entries]
        if len(found) != 1:
            for key, entry in () if found else entries.items():
                if difflib.get_close_matches(key, keys, cutoff=0.7):
                    raise entry.error(_not_a_key(key, of, keys))
            raise self.error(f"Give {of} exactly one of the keys {listing(keys)}.")
        return found[0], entries[found[0]].text()

    def text(self) -> str:
        if not isinstance(self.node, str) or not self.node:
            raise self.error(f"Expected text, but found {self.value!r:.60}. Put quotes around it.")
        return str(self.node)

    def _places(self) -> dict[Any, list[int]]:
        return self.node.lc.data or {}

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}, line {self.line}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Says that an error within the block comes from this entry."""
        try:
            yield
        except StepgridError as error:
            if not str(error).startswith(f"{self.file}, line"):
                error.args = (f"{self.file}, line {self.line}: {error}",)
            raise


def _check_extent(events: Iterable[Any], path: Path) -> None:
    """An alias counts as all that it stands for, which after a few lines can be billions of values."""
    from ruamel.yaml import events as kinds

    count, extents = 0, dict[str, tuple[int, int]]()  # The values and levels under each anchor.
    enclosing: list[_Collection] = []
    for event in events:
        levels = 0
        if isinstance(event, kinds.CollectionStartEvent):
            enclosing.append(_Collection(event.anchor, count))
            extents[event.anchor] = _MOST_VALUES, 0  # Until it ends, it could only be within itself.
            count += 1
        elif isinstance(event, kinds.CollectionEndEvent):
            ended = enclosing.pop()
            levels = ended.levels + 1
            extents[ended.anchor] = count - ended.start, levels
        elif isinstance(event, kinds.AliasEvent):
            values, levels = extents.get(event.anchor, (1, 0))
            count += values
        elif isinstance(event, kinds.ScalarEvent):
            extents[event.anchor] = 1 + len(event.value) // 100, 0  # A long text counts as several.
            count += extents[event.anchor][0]
        if enclosing:
            enclosing[-1].levels = max(enclosing[-1].levels, levels)

        where = f"{path}, line {event.start_mark.line + 1},"
        if len(enclosing) + levels > _MOST_NESTING:
            raise InputError(f"{where} is nested more than {_MOST_NESTING} deep. Flatten it.")
        if count > _MOST_VALUES:
            raise InputError(
                f"{where} brings it to over {_MOST_VALUES:,} values, counting all that its aliases stand "
                "for. Use fewer, and no alias within its own anchor."
            )


@dataclass
class _Collection:
    """A list or mapping that has begun."""

    anchor: str
    start: int  # The number of values before it.
    levels: int = 0  # Of those that it holds.


def _not_a_key(key: str, of: str, allowed: Collection[str]) -> str:
    close = difflib.get_close_matches(key, allowed, n=1)
    advice = f"The nearest is {close[0]!r}." if close else f"Choose from {listing(allowed, 40)}."
    return f"{key!r} is not a key of {of}. {advice}"
