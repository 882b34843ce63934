"""What can be known of a checkpoint's files without downloading its weights."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgrid._support import hash_files
from stepgrid.errors import NotFoundError, StepgridError
from stepgrid.weights import _file_names, _hub
from stepgrid.weights._formats import dcp_folder, files_under
from stepgrid.weights._hub_faults import UnreachableError
from stepgrid.weights._location import Source


@dataclass
class Inventory:
    sizes: dict[str, int | None]
    ids: dict[str, str]  # equal for equal files; left out where unknown
    weight_sets: list[list[str]]
    folder: Path  # where any files at hand are
    listing: _hub.Listing | None = field(default=None, repr=False)

    @classmethod
    def of(cls, source: Source) -> "Inventory":
        if isinstance(source, Path):
            if source.is_file():
                ids = hash_files(source.parent, [source.name])
                return cls({source.name: source.stat().st_size}, ids, [[source.name]], source.parent)
            if not source.is_dir():
                raise NotFoundError(f"{source} does not exist.")
            if shards := dcp_folder(source):
                names = [f"{shards.relative_to(source) / name}" for name in files_under(shards)]
                shard_names = [name for name in names if name.endswith(".distcp")]
                sizes: dict[str, int | None] = {name: (source / name).stat().st_size for name in names}
                return cls(sizes, hash_files(source, shard_names), [shard_names], source)
            return cls._complete({path.name: None for path in source.iterdir()}, {}, source, None)
        saved = _hub.cached_listing(source.repo, source.revision)
        try:
            found = _hub.resolve_branch(source.repo, source.revision, patient=not saved)
        except UnreachableError:
            if not saved or not _file_names.weight_files(saved.sizes):
                raise
            found = saved
        # A large file's git id is that of its pointer, and says nothing of files hashed here.
        return cls._complete(dict(found.sizes), found.git_ids | found.sha256, found.snapshot, found)

    @classmethod
    def _complete(
        cls, sizes: dict[str, int | None], ids: dict[str, str], folder: Path, listing: _hub.Listing | None
    ) -> "Inventory":
        sets = _file_names.weight_sets(sizes)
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

    def read_json(self, name: str) -> dict[str, Any] | None:
        """A small file, fetched if need be, and not kept."""
        with suppress(StepgridError, OSError, ValueError), tempfile.TemporaryDirectory() as scratch:
            folder = self.folder
            if self.listing and not (folder / name).is_file():
                self.listing.download(name, folder := Path(scratch))
            return json.loads((folder / name).read_bytes())
        return None
