"""Asking for lm-eval's tasks. Its index and its task classes are slow to import, and often not needed."""

import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgrid._support import warn
from stepgrid.harness._loaded_tasks import LoadedTasks, TaskCache
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._sources import Sources, own_files
from stepgrid.measures import Options

if TYPE_CHECKING:
    from stepgrid.harness._catalogue import Catalogue


class Harness:
    """lm-eval under one sweep's options."""

    def __init__(self, options: Options, harness_options: HarnessOptions) -> None:
        self.options, self.harness_options = options, harness_options
        self.sources = Sources()  # What the catalogue was made from.

    @cached_property
    def catalogue(self) -> "Catalogue":
        from stepgrid.harness._catalogue import Catalogue
        from stepgrid.harness._lm_eval_internals import noting_what_yaml_reads

        self.sources.note_lm_eval()
        for folder in self.harness_options.include_path:
            self.sources.note("yaml", folder)
        with noting_what_yaml_reads(self.sources):
            return Catalogue(self.harness_options)


class HarnessRequest:
    """A task, group, tag, YAML file or config that was asked for. Making one checks that it exists."""

    def __init__(self, given: Any, label: str | None, harness: Harness) -> None:
        self._given, self._label, self._harness = given, label, harness
        self._cache = TaskCache(given, label, harness.options, harness.harness_options)
        self._kept = self._cache.read()
        self.files_read: list[str] = []  # The user's own, once it is loaded.
        if self._kept is None:
            self._spec = harness.catalogue.find(given)

    def included_files(self) -> list[Path]:
        """The YAML file of a task that is found by its name in `include_path`."""
        folders = self._harness.harness_options.include_path
        if not (folders and isinstance(self._given, str)):
            return []
        entry = self._harness.catalogue.entries.get(self._given)
        file = Path(entry.yaml_path).resolve() if entry and entry.yaml_path else None
        return [file] if file and any(map(file.is_relative_to, folders)) else []

    def load(self) -> LoadedTasks:
        if (loaded := self._kept) is None:
            from stepgrid.harness._loading import TaskLoader

            harness = self._harness
            sources = copy.deepcopy(harness.sources)
            loader = TaskLoader(harness.catalogue, harness.options, harness.harness_options, sources)
            loaded = loader.load(self._given, self._spec, self._label)
            loaded.files = own_files(sources.states)
            self._cache.write(loaded, sources)
        self.files_read = loaded.files
        for notice in loaded.notices:
            warn(notice)
        return loaded
