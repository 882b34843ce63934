"""Format 2 kept the source of users' code. All that stays of it is whether it may have met a fault."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stepgrid._support import digest

_READS_A_FILE = r"open|read_\w+|environ|getenv|expandvars"
_READS_ANYTHING = re.compile(
    rf"{_READS_A_FILE}|load|load_\w+|loadtxt|genfromtxt|from_?file|memmap|safe_open|open_\w+"
    r"|r?glob|listdir|scandir|iterdir|walk|sqlite3|subprocess"
)
_EDITS_WHAT_IS_SHARED = re.compile(
    r"(config(\.\w+|\[.+\])*|\.__class__|\.forward)\s*[-+*/|]?=(?!=)|config[\w.]*\.update\(|setattr\("
)
_USES_THE_MODEL = re.compile(r"\.model\b")
_READS_TEXT = re.compile(r"super\(|\.run\(|\.read\(\)")


def without_source(call: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 kept the source of users' code. Only its digests stay, and what it says of old faults."""
    call = dict(call)
    if (source := call.pop("source", None)) is None:
        return call
    code = {
        label: {name: {"file": "", "digest": digest(text), "commit": ""} for name, text in texts.items()}
        for label, texts in source.items()
    }
    suspects = suspects_in({label: "\n".join(texts.values()) for label, texts in source.items()})
    return call | {"code": code, "suspects": suspects}


def may_read(names: Iterable[str], *, is_loader: bool = False) -> bool:
    """Whether code with these names may read a file or a variable. Every loader loads its own checkpoint."""
    pattern = re.compile(_READS_A_FILE) if is_loader else _READS_ANYTHING
    return any(map(pattern.fullmatch, names))


def suspects_in(source: Mapping[str, str]) -> dict[str, Any]:
    """`source` has the code of each of one sweep's tasks, by label."""
    return {
        "read": [label for label, text in source.items() if may_read(re.findall(r"\w+", text))],
        "share_a_pass": [
            label
            for label, text in source.items()
            if _USES_THE_MODEL.search(text) and _READS_TEXT.search(text)
        ],
        "edit": [label for label, text in source.items() if _EDITS_WHAT_IS_SHARED.search(text)],
    }
