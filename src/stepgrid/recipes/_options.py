"""Dataclass fields that carry their own help and check, for Python and the command line alike."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._arguments import whole_number
from stepgrid._messages import nearest
from stepgrid.errors import InputError

Check = Callable[[str, Any], Any]  # given a name and a value, which may be text, gives the value to use
PathLike = str | os.PathLike[str]


class Option(NamedTuple):
    help: str
    check: Check


def option(default: Any, check: Check, help: str, *, positional: bool = False) -> Any:
    return dataclasses.field(default=default, kw_only=not positional, metadata={"": Option(help, check)})


def options_of(owner: type) -> list[tuple[dataclasses.Field, Option]]:
    """The owner's own come first. It may give an inherited one another default, and keep the rest."""
    declared: dict[str, Option] = {}
    for base in owner.__mro__:
        for field in vars(base).get("__dataclass_fields__", {}).values():
            if field.metadata and field.name in vars(base)["__annotations__"]:
                declared.setdefault(field.name, field.metadata[""])
    fields = {field.name: field for field in dataclasses.fields(owner)}
    return [(fields[name], details) for name, details in declared.items()]


def whole(least: int) -> Check:
    return lambda name, value: whole_number(name, value, least)


def real(least: float = 0, below: float = math.inf) -> Check:
    def check(name: str, value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not least <= number < below:
            bounds = f"{least:g} or more" + (f", and under {below:g}" if below < math.inf else "")
            raise InputError(f"{name} must be a number of {bounds}, not {value!r}.")
        return number

    return check


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise InputError(f"{name} cannot be {value!r}. {nearest(value, choices)}")
        return value

    return check


def several(each: Check, count: int | None = None) -> Check:
    def check(name: str, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple) or count not in (None, len(value)):
            raise InputError(f"{name} must be a list of {count or 'some'} values, not {value!r}.")
        return tuple(each(name, part) for part in value)

    return check


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return value


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}.")
    return value


def source(name: str, value: Any) -> str:
    """Data or a model. A run knows it by its content, so it may be moved."""
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise InputError(f"{name} must be a path or a name, not {value!r:.80}.")
    return value if isinstance(value, str) else str(Path(value).expanduser().absolute())
