"""What the store keeps of each call that writes to it, so that a cell can be traced to what made it."""

import getpass
import shlex
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stepgrid._support import redact


def describe_call(
    call: str,
    options: Mapping[str, Any] | None = None,
    source: Mapping[str, Mapping[str, str]] | None = None,
    command: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`source` has each task's own code, by name. By default, `command` is this process's."""
    user = folder = ""
    with suppress(OSError, KeyError):  # A container's user may have no name, and a folder can be deleted.
        folder = str(Path.cwd())
        user = getpass.getuser()
    described = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "user": user,
        "host": socket.gethostname(),
        "folder": folder,
        "command": shlex.join(map(redact, command or sys.argv)),
        "call": call,
        "options": options or {},
        "source": source or {},
    }
    return _without_secrets(described)


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(key): _without_secrets(each, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(each, name) for each in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    text = redact(str(value))
    is_named_as_secret = redact(f"{name}='{text}'").startswith(f"{name}='***")  # Such as api_key.
    return "***" if is_named_as_secret else text
