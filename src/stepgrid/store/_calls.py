"""What the store keeps of each call that writes to it: who made it, and what it set out to compute."""

import getpass
import shlex
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stepgrid._support import names_a_secret, redact, without_secrets
from stepgrid.results import SCHEMA, TaskInfo, filled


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


class AnnouncedCheckpoint(NamedTuple):
    family: str
    size: str
    seed: int
    step: int
    params: int | None = None
    tokens: int | None = None
    source: str = ""
    version: str = ""  # Of the weights, if it is known already.


def pending_records(
    checkpoints: Sequence[AnnouncedCheckpoint], tasks: Sequence[TaskInfo], is_left: np.ndarray
) -> pa.Table:
    """`is_left` is [checkpoint, task]."""
    described = [(task.label, task.key, task.variant_json, task.about_json) for task in tasks]
    columns = pending_columns(checkpoints, described, *np.nonzero(is_left))
    return filled(columns, len(columns["task"]))


def pending_columns(
    checkpoints: Sequence[AnnouncedCheckpoint],
    tasks: Sequence[tuple[str, str, str, str]],
    checkpoint_rows: np.ndarray,
    task_rows: np.ndarray,
) -> dict[str, Any]:
    def spread(names: Sequence[str], rows: Sequence[Sequence[Any]], places: np.ndarray) -> dict[str, Any]:
        return {
            name: pa.array([row[at] for row in rows], SCHEMA.field(name).type).take(places)
            for at, name in enumerate(names)
        }

    return {
        **spread(AnnouncedCheckpoint._fields, checkpoints, checkpoint_rows),
        **spread(["task", "key", "variant", "about", "status"], [(*t, "pending") for t in tasks], task_rows),
    }
