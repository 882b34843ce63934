"""From a checkpoint's path and labels to all that is needed to load it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import UNNAMED, RunTemplate
from stepgrid.checkpoints import _configs, _layouts
from stepgrid.checkpoints._spec import Spec
from stepgrid.checkpoints._steps import step_in_name
from stepgrid.checkpoints._trainer_files import tokens_seen
from stepgrid.errors import InputError
from stepgrid.weights import Loader, Location, Source, local_files, source_named
from stepgrid.weights.formats import FILE_SUFFIXES, format_of

LoadFunction = Callable[[Path], Any] | str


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
        self._config, self._tokenizer_of_config = _configs.read_config(config, needs_model_type=load is None)
        self._holds_tokenizer = cache(_layouts.holds_tokenizer)  # A run's folder is long.

    def forget_folders(self) -> None:
        """A live run's folder may gain a tokenizer."""
        self._holds_tokenizer.cache_clear()

    def location_of(self, path: Path, held_at: Path | None = None) -> Location:
        """With only what the user has said."""
        original = path if held_at else None
        return Location(source=held_at or path, original=original, config=self._config, loader=self._loader)

    def files_of(self, folder: Path, *, code: bool) -> list[str]:
        return local_files(replace(self.location_of(folder), trust_remote_code=code), "model")[1]

    def spec_of(self, labels: Mapping[str, Any], path: Path, held_at: Path | None = None) -> Spec:
        """`held_at` is a copy to read in place of `path`."""
        source, name = held_at or path, labels["family"]
        name += "" if labels["size"] == UNNAMED else f"-{labels['size']}"
        name += f"-seed{labels['seed']}" if labels["seed"] else ""
        return Spec(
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
            return _configs.as_text(fields)
        config = _configs.config_near(path, held_at or path) if form.may_use_config_near else None
        if config is None and not (self._loader or form.is_partial()):
            raise InputError(
                f"{path} was written by {form.writer}, and does not say which model it is of. If it is one "
                "that transformers has, give the model's config with config=. Otherwise, give a function "
                "that loads it with load=."
            )
        return config


def default_family(template: RunTemplate, *, is_one_step: bool) -> str:
    """The name of the run's folder, or of the last one before the template's first placeholder."""
    folder = template.folder
    is_checkpoint = is_one_step and step_in_name(folder) is not None
    is_file_to_come = folder.suffix in FILE_SUFFIXES and not folder.exists()
    if folder == template.root and (is_checkpoint or is_file_to_come):
        folder = folder.parent
    return folder.name or "local"
