"""Dataclass fields that carry their own help and check, for Python and the command line alike."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import Check
from stepgrid.errors import InputError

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


def source(name: str, value: Any) -> str:
    """Data or a model. A run knows it by its content, so it may be moved."""
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise InputError(f"{name} must be a path or a name, not {value!r:.80}.")
    return value if isinstance(value, str) else str(Path(value).expanduser().absolute())
