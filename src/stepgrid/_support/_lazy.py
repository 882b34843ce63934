"""Names that a package offers, but imports only when they are first used."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from stepgrid._support._arguments import require_model_libraries
from stepgrid._support._process import collecting_rarely


def lazy_exports(package: str, *modules: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds the package's `__all__` in these of its modules.

    This keeps torch, transformers and lm-eval out of `import stepgrid`. The modules are imported
    in order until one has the name, so the lightest should come first.
    """

    def find(name: str) -> Any:
        if name in sys.modules[package].__all__:
            for module in modules:
                try:
                    with collecting_rarely():
                        members = vars(importlib.import_module(f"{package}.{module}"))
                except ModuleNotFoundError:
                    require_model_libraries()
                    raise
                if name in members:
                    return members[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
