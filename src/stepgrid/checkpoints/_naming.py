"""Arguments that hub and local grids share."""

import re
from pathlib import Path
from typing import Any

from stepgrid._support import as_list, whole_number
from stepgrid.checkpoints._spec import Branch, Source
from stepgrid.errors import InputError, NotFoundError

_DEFAULTS = {"size": "unknown", "seed": 0, "step": 0}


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


def source_named(name: str | Path, revision: str | None = None) -> Source:
    """A folder if there is one, and otherwise a hub repo, as `repo` or `repo@revision`."""
    if (path := Path(name).expanduser()).is_dir():
        return path.absolute()
    repo, _, pinned = str(name).partition("@")
    if isinstance(name, Path) or not is_repo_id(repo):
        raise NotFoundError(f"{name} is neither a folder nor the name of a hub repo.")
    return Branch(repo, pinned or revision or "main")


def is_repo_id(name: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) is not None and ".." not in name
