"""All that a task was made from, so that a copy kept on disk is used only while none of it has changed."""

import glob
import importlib.util
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import lm_eval

from stepgrid import weights
from stepgrid._support import SETTLED_NS, digest, stamps_under
from stepgrid.errors import StepgridError

_YAML = (".yaml", ".yml")


class Sources:
    """Each source is a kind, a place and its state: "files", "yaml", "hub" or "copy" (of a hub dataset)."""

    def __init__(self) -> None:
        self.states: dict[tuple[str, str], Any] = {}
        self.are_all_known = True
        self._started = time.time_ns()

    def note(self, kind: str, place: str | os.PathLike[str]) -> None:
        """Call it before reading. A relative path stays relative, and a path need not exist."""
        source = kind, os.fspath(place)
        if source not in self.states:
            self.states[source], changed = state_of(*source)
            self.are_all_known &= changed < self._started - SETTLED_NS and self.states[source] is not None

    def note_lm_eval(self) -> None:
        self.note("files", Path(lm_eval.__file__).parent)

    def note_code(self, folder: Path) -> None:
        """A user's code may read anything, so only that of lm-eval and stepgrid is known."""
        packages = Path(lm_eval.__file__).resolve().parent, Path(__file__).resolve().parent
        self.are_all_known &= any(map(folder.resolve().is_relative_to, packages))

    def note_dataset(self, path: str, options: Mapping[str, Any]) -> None:
        """Whatever `datasets.load_dataset` will read, given these arguments."""
        patterns = [*_texts_in(options.get("data_files")), *_texts_in(options.get("data_dir"))]
        self.are_all_known &= not any("://" in pattern for pattern in patterns) and "://" not in path
        if path.isidentifier() and importlib.util.find_spec(f"datasets.packaged_modules.{path}"):
            self.are_all_known &= bool(patterns) and not any(map(glob.has_magic, patterns))
            for pattern in patterns:
                self.note("files", Path(pattern).expanduser())
            return
        self.note("files", path)  # A folder of that name goes before the hub.
        self.are_all_known &= not any(Path(each).is_absolute() or ".." in each for each in patterns)
        if not Path(path).exists():
            self.note("hub", f"{path}@{options.get('revision') or 'main'}")

    def note_copy(self, path: str, dataset: Any) -> None:
        """With no hub to ask, `datasets` takes the newest copy of a hub dataset that it has."""
        unreachable = [place for (_, place), state in self.states.items() if state == "unreachable"]
        if any(place.startswith(f"{path}@") for place in unreachable):
            splits = dataset.values() if isinstance(dataset, Mapping) else [dataset]
            files = [Path(file["filename"]) for split in splits for file in getattr(split, "cache_files", ())]
            self.are_all_known &= bool(files)
            for file in files:
                self.note("copy", file.parents[3])  # Above the folders of config, version and commit.


def own_files(sources: Iterable[Sequence[Any]]) -> list[str]:
    """Those that are not lm-eval's, of sources that each start with their kind and place."""
    package = Path(lm_eval.__file__).parent
    return [
        place for kind, place, *_ in sources if kind == "files" and not Path(place).is_relative_to(package)
    ]


def state_of(kind: str, place: str) -> tuple[Any, int]:
    """A value that changes with the source, or None if there is none; and when the source last changed."""
    if kind == "hub":
        try:
            return weights.dataset_commit(*place.rsplit("@", 1)), 0
        except (StepgridError, ValueError) as error:
            return "unreachable" if isinstance(error, weights.UnreachableError) else None, 0
    suffixes = {"files": ("",), "yaml": _YAML, "copy": ("dataset_info.json",)}[kind]
    stamps = stamps_under(Path(place), suffixes)
    return digest(str(Path(place).resolve()), stamps), max((stamp[2] for stamp in stamps.values()), default=0)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(each)
    elif value is not None:
        yield str(value)
