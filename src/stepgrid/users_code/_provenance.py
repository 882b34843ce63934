"""Saying which code a task ran, without the code itself, which may hold a secret."""

import inspect
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import digest


def describe_code(definitions: Sequence[Any]) -> dict[str, dict[str, str]]:
    """The `file`, `digest` and git `commit` of functions and classes, by their names.

    Code that was typed at a prompt has no source, and is left out. So is a method whose class is given.
    """
    described: dict[str, dict[str, str]] = {}
    texts: list[str] = []
    commit_in = cache(_commit_in)
    for definition in definitions:
        with suppress(OSError, TypeError, SyntaxError):
            code = getattr(definition, "__code__", definition)
            text, file = inspect.getsource(code), Path(inspect.getfile(code))
            if any(text in other for other in texts):
                continue
            texts.append(text)
            name = f"{definition.__module__}.{definition.__qualname__}"
            described[name if name not in described else f"{name}#{len(described)}"] = {
                "file": str(file),
                "digest": digest(text),
                "commit": commit_in(file.parent) if file.is_file() else "",
            }
    return described


def _commit_in(folder: Path) -> str:
    """It ends in "-dirty" if there are changes since. It is empty outside a repository."""
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return ""
