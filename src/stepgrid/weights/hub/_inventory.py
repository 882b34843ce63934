"""What can be known of a checkpoint's files without downloading its weights."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgrid._support import hash_files
from stepgrid.errors import NotFoundError, StepgridError
from stepgrid.weights import _file_names
from stepgrid.weights._location import Location, Source
from stepgrid.weights.formats import SavedModel, format_of, json_in, repo_names_in
from stepgrid.weights.hub import _client
from stepgrid.weights.hub._faults import UnreachableError

_OF_TENSORS = (".distcp", "_states.pt", ".pth", ".safetensors", ".bin")


@dataclass
class Inventory:
    sizes: dict[str, int | None]
    ids: dict[str, str]  # equal for equal files; left out where unknown
    weight_sets: list[list[str]]
    folder: Path  # where any files at hand are
    listing: _client.Listing | None = field(default=None, repr=False)

    @classmethod
    def of(cls, source: Source) -> "Inventory":
        if isinstance(source, Path):
            if source.is_file():
                ids = hash_files(source.parent, [source.name])
                return cls({source.name: source.stat().st_size}, ids, [[source.name]], source.parent)
            if not source.is_dir():
                raise NotFoundError(f"{source} does not exist.")
            if not isinstance(form := format_of(Location(source=source)), SavedModel):
                names = [name for name in form.weight_files() if (source / name).is_file()]
                shards = [name for name in names if name.endswith(_OF_TENSORS)]
                sizes: dict[str, int | None] = {name: (source / name).stat().st_size for name in names}
                return cls(sizes, hash_files(source, shards), [shards], source)
            return cls._complete(dict.fromkeys(repo_names_in(source)), {}, source, None)
        saved = _client.cached_listing(source.repo, source.revision)
        try:
            found = _client.resolve_branch(source.repo, source.revision, patient=not saved)
        except UnreachableError:
            if not saved or not _file_names.has_weights(saved.sizes):
                raise
            found = saved
        # A large file's git id is that of its pointer, and says nothing of files hashed here.
        return cls._complete(dict(found.sizes), found.git_ids | found.sha256, found.snapshot, found)

    @classmethod
    def _complete(
        cls, sizes: dict[str, int | None], ids: dict[str, str], folder: Path, listing: _client.Listing | None
    ) -> "Inventory":
        named = _file_names.weight_sets(sizes, cls(sizes, ids, [], folder, listing)._read_index)
        sets = [present for files in named if (present := [name for name in files if name in sizes])]
        wanted = [
            *_file_names.needed_files(sizes, weights=False, code=False),
            *(name for files in sets for name in files),
        ]
        at_hand = [name for name in wanted if name not in ids and (folder / name).is_file()]
        sizes |= {name: (folder / name).stat().st_size for name in at_hand}
        return cls(sizes, ids | hash_files(folder, at_hand), sets, folder, listing)

    @property
    def weights(self) -> list[str]:
        """The files that would be loaded."""
        return next(iter(self.weight_sets), [])

    def _read_index(self, name: str) -> dict[str, Any] | None:
        """Shards that are named as transformers names them say which they are, and spare a download."""
        stem, suffix = name.removesuffix(".index.json").split(".")
        usual = [file for file in self.sizes if re.fullmatch(rf"{stem}-\d+-of-\d+\.{suffix}", file)]
        return {"weight_map": dict(enumerate(usual))} if usual else self.read_json(name)

    def read_json(self, name: str) -> dict[str, Any] | None:
        with suppress(StepgridError, OSError):
            return self.listing.read_json(name) if self.listing else json_in(self.folder / name) or None
        return None
