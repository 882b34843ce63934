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

from stepgrid._support import digest, names_a_secret, redact, without_secrets
from stepgrid.results._suspect_code import suspects_in


def describe_call(
    call: str,
    options: Mapping[str, Any] | None = None,
    code: Mapping[str, Mapping[str, Mapping[str, str]]] | None = None,
    command: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`code` says where each task's own code is, by name.

    A script's own arguments could hold anything, so only its name stands in for a `command`.
    """
    user = folder = ""
    with suppress(OSError, KeyError):  # A container's user may have no name, and a folder can be deleted.
        folder = str(Path.cwd())
        user = getpass.getuser()
    described = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "user": user,
        "host": socket.gethostname(),
        "folder": folder,
        "command": shlex.join(_without_secret_flags(command or sys.argv[:1])),
        "call": call,
        "options": options or {},
    }
    return without_secrets(described) | {"code": code or {}}


def without_source(call: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 kept the source of users' code. Only its digests stay, and what it says of old faults."""
    call = dict(call)
    if (source := call.pop("source", None)) is None:
        return call
    code = {
        label: {name: {"file": "", "digest": digest(text), "commit": ""} for name, text in own.items()}
        for label, own in source.items()
    }
    suspects = suspects_in({label: "\n".join(own.values()) for label, own in source.items()})
    return call | {"code": code, "suspects": suspects}


def _without_secret_flags(words: Sequence[str]) -> list[str]:
    """A value follows its flag, or is joined to it, as in `--api-key=value`."""
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if before.startswith("-") and "=" not in before and names_a_secret(before):
            kept.append("***")
        else:
            kept.append(f"{name}=***" if equals and names_a_secret(name) else redact(word))
    return kept
