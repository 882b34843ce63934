"""From a checkpoint's path and labels to all that is needed to load it."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import UNNAMED, RunTemplate
from stepgrid.checkpoints import _configs, _layouts
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import InputError
from stepgrid.weights import LIGHTNING_SUFFIX, Loader, Location, Source, dcp_folder, local_files, source_named

LoadFunction = Callable[[Path], Any] | str


class LocalSpecs:
    """Holds what the user said of how to load a grid's checkpoints, and finds the rest beside each."""

    def __init__(self, tokenizer: str | Path | None, config: Any, load: LoadFunction | None) -> None:
        self._tokenizer = source_named(tokenizer) if tokenizer else None
        self._loader = None if load is None else Loader.of(load)
        self._config, self._tokenizer_of_config = _configs.read_config(config, needs_model_type=load is None)
        self.is_usual, self.any_format = config is None and load is None, load is not None
        self._holds_tokenizer = cache(
            _layouts.holds_tokenizer
        )  # A run's folder is long, so it is listed once.

    def forget_folders(self) -> None:
        """A live run's folder may gain a tokenizer."""
        self._holds_tokenizer.cache_clear()

    def files_of(self, folder: Path, *, code: bool) -> list[str]:
        return local_files(Location(source=folder, loader=self._loader, trust_remote_code=code), "model")[1]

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
            config=self._config or self._default_config(path, source),
            loader=self._loader,
            tokens=_layouts.tokens_seen(source),
        )

    def _default_tokenizer(self, path: Path, source: Path) -> Source | None:
        beside = next(filter(self._holds_tokenizer, _layouts.folders_above(path)), self._tokenizer_of_config)
        return None if beside is None or _layouts.holds_tokenizer(source) else beside

    def _default_config(self, path: Path, source: Path) -> str | None:
        needs_config = source.suffix == LIGHTNING_SUFFIX or dcp_folder(source)
        if not (needs_config or self._loader):
            return None
        config = _configs.config_near(path, source)
        if config is None and not self._loader:
            raise InputError(
                f"{path} does not say which model it is of. If its weights have transformers' names, give "
                "the model's config with config=. Otherwise, give a function that loads it with load=."
            )
        return config


def default_family(template: RunTemplate, *, is_one_step: bool) -> str:
    """The name of the run's folder, or of the last one before the template's first placeholder."""
    folder = template.folder
    is_checkpoint = is_one_step and _layouts.step_in_name(folder) is not None
    is_file_to_come = folder.suffix in _layouts.FILE_SUFFIXES and not folder.exists()
    if folder == template.root and (is_checkpoint or is_file_to_come):
        folder = folder.parent
    return folder.name or "local"
