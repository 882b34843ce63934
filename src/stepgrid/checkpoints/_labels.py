"""Checking the labels that a user gives a hub or local grid."""

from collections.abc import Container
from typing import Any

from stepgrid._support import as_list, whole_number
from stepgrid.errors import InputError

_DEFAULTS = {"size": "unknown", "seed": 0, "step": 0}


def split_labels(given: dict[str, Any], varying: Container[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that select among the checkpoints found, and the labels that the others give to all."""
    selectors = {name: value for name, value in given.items() if name in varying}
    return selectors, {name: label(name, value) for name, value in given.items() if name not in varying}


def label(name: str, value: Any) -> Any:
    """The value of an argument that has no placeholder to select on, and so only labels."""
    if value is None:
        return _DEFAULTS[name]
    values = as_list(name, value)
    if len(values) > 1:
        raise InputError(
            f"{name}={value!r} would give one checkpoint several labels. "
            f"Give one value, or put {{{name}}} in the template."
        )
    if name in ("seed", "step"):
        return whole_number(name, values[0])
    if not str(values[0]).strip():
        raise InputError(f"{name} is empty. Give a name, or leave it out.")
    return str(values[0])
