"""Suites and measures that other packages add through entry points."""

from importlib import metadata
from typing import Any, Literal

from stepgrid._support._messages import listing, reason_with_traceback
from stepgrid.errors import InputError

Kind = Literal["suites", "measures"]


def installed_plugins(kind: Kind) -> list[str]:
    """The names in the entry point group `stepgrid.<kind>`. Nothing is imported."""
    return sorted(metadata.entry_points(group=f"stepgrid.{kind}").names)


def load_plugin(kind: Kind, name: str) -> Any:
    entries = {entry.value: entry for entry in metadata.entry_points(group=f"stepgrid.{kind}", name=name)}
    if len(entries) > 1:
        raise InputError(
            f"Several packages offer {name!r}: {listing(sorted(entries))}. Uninstall all but one."
        )
    [entry] = entries.values()
    try:
        return entry.load()
    except Exception as error:
        raise InputError(
            f"{name!r} is offered by an installed package as {entry.value}, which could not be imported. "
            f"Mend or reinstall that package. {reason_with_traceback(error)}"
        ) from None
