"""From a checkpoint's path, or the name of a single model, to all that is needed to load it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgrid._support import reason, warn
from stepgrid.checkpoints import _layouts
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.checkpoints._steps import step_in_name
from stepgrid.checkpoints._trainer_files import tokens_seen
from stepgrid.errors import InputError, NotFoundError
from stepgrid.labels import UNNAMED, RunTemplate
from stepgrid.weights import (
    FILE_SUFFIXES,
    Loader,
    Location,
    Source,
    format_of,
    has_weights,
    json_in,
    names_in,
    source_named,
)

if TYPE_CHECKING:
    from stepgrid.weights import Fetched


LoadFunction = Callable[[Path], Any] | str
_DECIDE_NO_NUMBER = ("_name_or_path", "transformers_version")


class LocalSpecs:
    """Holds what the user said of how to load a grid's checkpoints, and finds the rest beside each."""

    def __init__(
        self, tokenizer: str | Path | None, config: Any, model_key: str | None, load: LoadFunction | None
    ) -> None:
        if model_key is not None and (load or not (isinstance(model_key, str) and model_key)):
            raise InputError(
                "model_key is the name under which a checkpoint holds the model, such as 'policy'. With "
                "load=, leave it out, and let that function choose."
            )
        self._model_key = model_key
        self._tokenizer = source_named(tokenizer) if tokenizer else None
        self._loader = None if load is None else Loader.of(load)
        self._config, self._tokenizer_of_config = _read_config(config, needs_model_type=load is None)
        self._holds_tokenizer = cache(_layouts.holds_tokenizer)  # A run's folder is long.

    def forget_folders(self) -> None:
        """A live run's folder may gain a tokenizer."""
        self._holds_tokenizer.cache_clear()

    def location_of(self, path: Path, held_at: Path | None = None) -> Location:
        """With only what the user has said."""
        original = path if held_at else None
        return Location(source=held_at or path, original=original, config=self._config, loader=self._loader)

    def spec_of(self, labels: Mapping[str, Any], path: Path, held_at: Path | None = None) -> CheckpointSpec:
        """`held_at` is a copy to read in place of `path`."""
        source, name = held_at or path, labels["family"]
        name += "" if labels["size"] == UNNAMED else f"-{labels['size']}"
        name += f"-seed{labels['seed']}" if labels["seed"] else ""
        return CheckpointSpec(
            **labels,
            source=source,
            original=path if held_at else None,
            model_name=name,
            tokenizer=self._tokenizer or self._default_tokenizer(path, source),
            base=None if self._loader else _layouts.base_of(source),
            config=self._config or self._default_config(path, held_at),
            model_key=self._model_key,
            loader=self._loader,
            tokens=tokens_seen(source, labels["step"]),
        )

    def _default_tokenizer(self, path: Path, source: Path) -> Source | None:
        beside = next(filter(self._holds_tokenizer, _layouts.folders_above(path)), self._tokenizer_of_config)
        return None if beside is None or _layouts.holds_tokenizer(source) else beside

    def _default_config(self, path: Path, held_at: Path | None) -> str | None:
        """What its trainer recorded, or else the transformers config that lies nearest."""
        form = format_of(self.location_of(path, held_at))
        if not self._loader and form.holds_config:
            return None
        if not self._loader and (fields := form.config()):
            return _as_text(fields)
        if form.may_use_config_near:
            for folder in form.path, *_layouts.folders_above(path):
                if "model_type" in (fields := json_in(folder / "config.json")):
                    return _as_text(fields)
        if not (self._loader or form.is_partial()):
            raise InputError(
                f"{path} was written by {form.writer}, and does not say which model it is of. If it is one "
                "that transformers has, give the model's config with config=. Otherwise, give a function "
                "that loads it with load=."
            )
        return None


def default_family(template: RunTemplate, *, is_one_step: bool) -> str:
    """The name of the run's folder, or of the last one before the template's first placeholder."""
    folder = template.folder
    is_checkpoint = is_one_step and step_in_name(folder) is not None
    is_file_to_come = folder.suffix in FILE_SUFFIXES and not folder.exists()
    if folder == template.root and (is_checkpoint or is_file_to_come):
        folder = folder.parent
    return folder.name or "local"


def _read_config(given: Any, *, needs_model_type: bool) -> tuple[str | None, Source | None]:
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
    return _as_text(fields), place


def _read_named(name: str | os.PathLike[str]) -> tuple[Any, Source | None]:
    path = Path(name).expanduser().absolute()
    source = path.parent if path.is_file() or path.suffix == ".json" else source_named(name)
    if isinstance(source, Path):
        file = path if source != path else path / "config.json"
        return _read_file(file, name), source if _layouts.holds_tokenizer(source) else None
    with fetch_named(name, weights=False) as fetched:
        folder = fetched.parts["model"].folder
        return _read_file(folder / "config.json", name), source if _layouts.holds_tokenizer(folder) else None


def _read_file(path: Path, given_as: object) -> Any:
    if not path.is_file():
        raise NotFoundError(f"There is no {path.name} at {given_as}. Check config.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON. {reason(error)}") from None


def _as_text(fields: Mapping[str, Any]) -> str:
    try:
        return json.dumps({k: v for k, v in fields.items() if k not in _DECIDE_NO_NUMBER}, sort_keys=True)
    except TypeError as error:
        raise InputError(f"config must hold only what JSON can. {reason(error)}") from None


@contextmanager
def fetch_named(name: str | os.PathLike[str], *, weights: bool = True) -> Iterator["Fetched"]:
    """A folder, `repo` or `repo@revision` that an argument names, fetched and checked as checkpoints are."""
    from stepgrid.weights import Fetcher

    source = source_named(name)
    tokenizer = base = None
    if isinstance(source, Path):
        has_own_tokenizer = _layouts.holds_tokenizer(source)
        inner = [path for path in source.iterdir() if step_in_name(path) is not None]
        if inner and not has_weights(names_in(source)) and (weights or not has_own_tokenizer):
            last = max(inner, key=lambda path: step_in_name(path) or 0)
            raise InputError(f"{name} is a whole run. Name one of its checkpoints, such as {last}.")
        if not has_own_tokenizer:
            tokenizer = next(filter(_layouts.holds_tokenizer, _layouts.folders_above(source)), None)
        base = _layouts.base_of(source)
    with Fetcher(Location(source=source, tokenizer=tokenizer, base=base), weights).fetch() as fetched:
        for notice in fetched.notices:
            warn(notice)
        yield fetched
