"""Importing what is not known in advance: plugins, and names that a package offers lazily."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any, Literal

from stepgrid._support._arguments import require_model_libraries
from stepgrid._support._messages import listing, reason_with_traceback
from stepgrid._support._process import collecting_rarely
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


def lazy_exports(package: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` for the names that a package imports under `if TYPE_CHECKING:`.

    This keeps torch, transformers and lm-eval out of `import stepgrid`.
    """
    statements = ast.walk(ast.parse(inspect.getsource(sys.modules[package])))
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    modules = {alias.name: str(statement.module) for statement in imports for alias in statement.names}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            with collecting_rarely():
                return getattr(importlib.import_module(modules[name]), name)
        except ModuleNotFoundError:
            require_model_libraries()
            raise

    return find
