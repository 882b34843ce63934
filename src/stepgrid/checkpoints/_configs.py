"""The config of checkpoints that carry none of their own, as text that travels with them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepgrid._support import reason
from stepgrid.checkpoints import _layouts
from stepgrid.errors import InputError, NotFoundError
from stepgrid.weights import Source, source_named
from stepgrid.weights.formats import json_in

_DECIDE_NO_NUMBER = ("_name_or_path", "transformers_version")


def read_config(given: Any, *, needs_model_type: bool) -> tuple[str | None, Source | None]:
    """From a file, a folder, a hub repo, a dict or a config. Also gives the place, if it has a tokenizer."""
    if given is None:
        return None, None
    place = None
    if isinstance(given, str | os.PathLike):
        fields, place = _read_named(given)
    elif hasattr(given, "to_json_string"):
        fields = json.loads(given.to_json_string(use_diff=False))
    else:
        fields = given
    if not isinstance(fields, Mapping):
        raise InputError(
            "config must be a config.json, a folder or hub repo that has one, a dict, or one of "
            f"transformers' configs, not {given!r:.80}."
        )
    if needs_model_type and "model_type" not in fields:
        raise InputError(
            "config has no model_type, so it is not one of transformers' configs. For any other model, "
            "give a function that loads it with load=."
        )
    return as_text(fields), place


def config_near(checkpoint: Path, held_at: Path) -> str | None:
    """The transformers config in the checkpoint, whose files are at `held_at`, or else in its run."""
    for folder in held_at, *_layouts.folders_above(checkpoint):
        if "model_type" in (fields := json_in(folder / "config.json")):
            return as_text(fields)
    return None


def _read_named(name: str | os.PathLike[str]) -> tuple[Any, Source | None]:
    path = Path(name).expanduser().absolute()
    source = path.parent if path.is_file() or path.suffix == ".json" else source_named(_as_given(name))
    if isinstance(source, Path):
        file = path if source != path else path / "config.json"
        return _read_file(file, name), source if _layouts.holds_tokenizer(source) else None
    from stepgrid.checkpoints._single_model import fetch_named

    with fetch_named(name, weights=False) as fetched:
        folder = fetched.parts["model"].folder
        return _read_file(folder / "config.json", name), source if _layouts.holds_tokenizer(folder) else None


def _as_given(name: str | os.PathLike[str]) -> str | Path:
    return name if isinstance(name, str) else Path(name)


def _read_file(path: Path, given_as: object) -> Any:
    if not path.is_file():
        raise NotFoundError(f"There is no {path.name} at {given_as}. Check config.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON. {reason(error)}") from None


def as_text(fields: Mapping[str, Any]) -> str:
    try:
        return json.dumps({k: v for k, v in fields.items() if k not in _DECIDE_NO_NUMBER}, sort_keys=True)
    except TypeError as error:
        raise InputError(f"config must hold only what JSON can. {reason(error)}") from None
