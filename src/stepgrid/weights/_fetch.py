"""Bring a checkpoint's files onto this host, and let go of them again."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Self

from stepgrid._support import (
    NEVER_CANCELLED,
    Cancellation,
    digest,
    hash_file,
    hash_files,
    in_bytes,
    listing,
    stamp,
)
from stepgrid.errors import NotFoundError, RunError, StorageError
from stepgrid.weights import _file_names, hub
from stepgrid.weights._file_names import ReadJson
from stepgrid.weights._host_faults import DiskFullError, means_a_full_disk
from stepgrid.weights._local_files import is_saved_model, local_files
from stepgrid.weights._location import Branch, Location
from stepgrid.weights.formats import json_in, repo_names_in
from stepgrid.weights.hub import UnreachableError

_KEPT_FREE = 5 * 10**9  # bytes of the hub cache's disk that a sweep leaves alone


@dataclass(frozen=True)
class Part:
    """Files in one folder of this host."""

    folder: Path
    hashes: dict[str, str]  # SHA-256 by name
    version: str  # the commit, or a digest of local files
    weights: list[str]
    is_saved_model: bool = True  # As transformers saves one, in which each file holds whole weights.


@dataclass
class Fetched:
    """A checkpoint's files, which last until `release`."""

    location: Location
    parts: dict[str, Part] = field(default_factory=dict)
    listings: dict[str, hub.Listing] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    stamps: dict[Path, tuple[list[int], str]] = field(default_factory=dict)  # Each with the file's hash.
    lease: hub.Lease | None = None

    @property
    def version(self) -> str:
        return self.location.join_versions([self.parts[role].version for role in self.location.parts])

    @property
    def paths(self) -> list[Path]:
        """Where each part is on this host."""
        sources = self.location.parts
        on_disk = {role: source for role, source in sources.items() if isinstance(source, Path)}
        # A tokenizer may lie in a folder of much else.
        return [on_disk.get(role, part.folder) for role, part in self.parts.items() if role != "tokenizer"]

    @property
    def is_temporary(self) -> bool:
        """Whether `release` deletes any of its files."""
        return any(
            self.lease and part.folder.is_relative_to(self.lease.folder) for part in self.parts.values()
        )

    @property
    def weight_hashes(self) -> list[str]:
        """Of the checkpoint's own weight files: an adapter's base is shared by design."""
        part = self.parts["model"]
        hashes, location = [part.hashes[name] for name in part.weights], self.location
        # Two steps can share some files of other formats, and two ways of loading can take different parts.
        way = location.loader.digest if location.loader else location.model_key
        return hashes if not way and (part.is_saved_model or len(hashes) == 1) else [digest(hashes, way)]

    def check_unchanged(self) -> None:
        """A trainer may have deleted or written over local files since they were hashed.

        A new link or owner changes a file's stamp too, so then its content decides.
        """
        for path, (before, hashed) in self.stamps.items():
            try:
                now = stamp(path)
                if now != before and hash_file(path) != hashed:
                    raise RunError(f"{path} changed while it was being scored. Run again.")
            except FileNotFoundError:
                raise RunError(f"{path} was deleted while it was being scored.") from None
            self.stamps[path] = now, hashed

    def release(self) -> None:
        if self.lease:
            self.lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@dataclass
class Fetcher:
    """One attempt to fetch one checkpoint."""

    location: Location
    weights: bool = True
    budget: int | None = None
    keep: bool = False  # into the hub cache, however full its disk
    known_version: str | None = None  # to look for in the cache if the hub does not answer
    pinned: dict[str, hub.Listing] = field(default_factory=dict)  # parts resolved before
    cancellation: Cancellation = NEVER_CANCELLED
    before_download: Callable[[int], None] | None = None  # is given the bytes to come, and may refuse them

    def __post_init__(self) -> None:
        self.fetched = Fetched(self.location)

    def fetch(self) -> Fetched:
        fetched = self.fetched
        try:
            wanted = {}
            for role, source in self.location.parts.items():
                if isinstance(source, Path):
                    self._read_local(role, source)
                else:
                    found = fetched.listings[role] = self.pinned.get(role) or self._list(role, source)
                    read_json = cache(partial(found.read_json, cancellation=self.cancellation))
                    wanted[role] = self._needed(role, source, list(found.sizes), read_json)
            if wanted:
                self._download(wanted)
        except BaseException as error:
            fetched.release()
            if means_a_full_disk(error):
                raise DiskFullError(
                    f"The disk filled up while {self.location.source} was being fetched. Free some space, "
                    "or set HF_HOME or STEPGRID_SCRATCH to a folder on a larger disk."
                ) from None
            raise
        return fetched

    def _wants_weights(self, role: str) -> bool:
        return self.weights and role != "tokenizer"

    def _needed(self, role: str, source: object, names: list[str], read_json: ReadJson) -> list[str]:
        weights, code = self._wants_weights(role), self.location.trust_remote_code
        if weights and not (_file_names.has_weights(names) and _file_names.weight_files(names, read_json)):
            raise NotFoundError(
                f"{source} has no weights: there is no model.safetensors or pytorch_model.bin, nor an index "
                f"of shards, among its files ({listing(names) or 'none'})."
            )
        needed = _file_names.needed_files(names, weights=weights, code=code, read_json=read_json)
        if isinstance(source, Path):
            names = [name for name in needed if (source / name).is_file()]
        if missing := [name for name in needed if name not in names]:
            raise NotFoundError(f"{source} lacks {listing(missing)}, which its index of shards names.")
        return needed

    def _read_local(self, role: str, source: Path) -> None:
        folder, names = local_files(self.location, role)
        is_saved = role != "model" or is_saved_model(self.location)
        if is_saved:
            self._needed(role, source, repo_names_in(source), lambda name: json_in(source / name))
        names = [name for name in names if (folder / name).exists()]  # Loading says what it lacks.
        stamps = {name: stamp(folder / name) for name in names}
        hashes = hash_files(folder, names)
        self.fetched.stamps |= {folder / name: (stamps[name], hashes[name]) for name in names}
        weights = _weight_files_in(folder, names) if is_saved else names
        self.fetched.parts[role] = Part(folder, hashes, digest(hashes), weights, is_saved)

    def _list(self, role: str, branch: Branch) -> hub.Listing:
        commit = self.location.split_version(self.known_version).get(role)
        for candidate in commit, None:
            saved = hub.cached_listing(branch.repo, branch.revision, candidate)
            if saved and (_file_names.has_weights(saved.sizes) or not self._wants_weights(role)):
                break
        else:
            saved = None
        try:
            return hub.resolve_branch(branch.repo, branch.revision, self.cancellation, patient=not saved)
        except UnreachableError:
            if not saved:
                raise
        self.fetched.notices.append(
            f"The hub could not be asked about {branch.repo}, so the cached commits were used."
        )
        return saved

    def _download(self, wanted: dict[str, list[str]]) -> None:
        fetched = self.fetched
        missing = {
            role: [name for name in names if not (fetched.listings[role].snapshot / name).is_file()]
            for role, names in wanted.items()
        }
        size = sum(fetched.listings[r].size(n, self.cancellation) for r in missing for n in missing[r])
        if self.before_download:
            self.before_download(size)
        scratch = any(missing.values()) and self._use_scratch(size)
        if any(missing.values()):
            fetched.lease = hub.reserve(size if scratch else 0, self.budget, self.cancellation)
        for role, names in wanted.items():
            found = fetched.listings[role]
            if scratch and fetched.lease:
                folder = fetched.lease.folder / role
                self._fill(folder, found, names, missing[role])
                hashes = {name: hash_file(folder / name) for name in names}
            else:
                folder = found.snapshot
                if fetched.lease:
                    fetched.lease.watch(hub.repo_cache(found.repo))
                for name in missing[role]:
                    found.download(name, None, self.cancellation)
                hashes = hash_files(folder, names)
            _verify(folder, hashes, found, downloaded=missing[role])
            source = self.location.parts[role]
            if isinstance(source, Branch) and not self._temporary:
                hub.save_ref(found, source.revision)
            fetched.parts[role] = Part(folder, hashes, found.commit, _weight_files_in(folder, names))

    @property
    def _temporary(self) -> bool:
        return not self.keep and (self.location.clean_cache or self.budget is not None)

    def _use_scratch(self, size: int) -> bool:
        if self._temporary or self.keep:
            return self._temporary
        cache = hub.repo_cache("any/repo").parent
        disk = shutil.disk_usage(next(p for p in (cache, *cache.absolute().parents) if p.exists()))
        kept_free = min(_KEPT_FREE, disk.total // 10)
        if disk.free - size >= kept_free + 2 * size:  # room for the scratch copies that follow
            return False
        self.fetched.notices.append(
            f"The disk of the hub cache is down to about {in_bytes(kept_free)} plus room to work, so "
            "further checkpoints are downloaded to scratch and deleted once scored."
        )
        return True

    def _fill(self, folder: Path, found: hub.Listing, names: list[str], missing: list[str]) -> None:
        folder.mkdir()
        for name in names:
            if name in missing:
                found.download(name, folder, self.cancellation)
            else:
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).symlink_to((found.snapshot / name).resolve())


def _weight_files_in(folder: Path, names: list[str]) -> list[str]:
    loaded = _file_names.weight_files(names, lambda name: json_in(folder / name))
    return [name for name in loaded if name in names]


def _verify(folder: Path, hashes: dict[str, str], found: hub.Listing, downloaded: list[str]) -> None:
    for name, actual in hashes.items():
        if found.sha256.get(name, actual) != actual:
            remedy = f"Delete {(folder / name).resolve()} and run again."
            if name in downloaded:
                (folder / name).resolve().unlink()
                (folder / name).unlink(missing_ok=True)
                remedy = "Run again to fetch it afresh."
            raise StorageError(f"{name} of {found.repo} does not match the hub's hash. {remedy}")
