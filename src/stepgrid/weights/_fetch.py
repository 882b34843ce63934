"""Bring a checkpoint's files onto this host, and let go of them again."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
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
from stepgrid.weights import _disk_budget, _file_names, _hub
from stepgrid.weights._formats import DCP_METADATA, Format, local_files, names_in, weight_format
from stepgrid.weights._host_faults import DiskFullError, means_a_full_disk
from stepgrid.weights._hub_faults import UnreachableError
from stepgrid.weights._location import Branch, Location

_KEPT_FREE = 5 * 10**9  # bytes of the hub cache's disk that a sweep leaves alone


@dataclass(frozen=True)
class Part:
    """Files in one folder of this host."""

    folder: Path
    hashes: dict[str, str]  # SHA-256 by name
    version: str  # the commit, or a digest of local files
    weights: list[str]


@dataclass
class Fetched:
    """A checkpoint's files, which last until `release`."""

    location: Location
    parts: dict[str, Part] = field(default_factory=dict)
    listings: dict[str, _hub.Listing] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    stamps: dict[Path, tuple[list[int], str]] = field(default_factory=dict)  # Each with the file's hash.
    lease: _disk_budget.Lease | None = None

    @property
    def version(self) -> str:
        return self.location.join_versions([self.parts[role].version for role in self.location.parts])

    @property
    def paths(self) -> list[Path]:
        """Where each part is on this host."""
        sources = self.location.parts
        return [
            source if isinstance(source := sources[role], Path) else part.folder
            for role, part in self.parts.items()
            if role != "tokenizer"  # It may lie in a folder of much else.
        ]

    @property
    def weight_hashes(self) -> list[str]:
        """Of the checkpoint's own weight files: an adapter's base is shared by design."""
        part = self.parts["model"]
        hashes, loader = [part.hashes[name] for name in part.weights], self.location.loader
        # Two steps can share some files of these formats, and two functions can load different parts.
        is_one_whole = loader or DCP_METADATA in (name.rpartition("/")[2] for name in part.weights)
        return [digest(hashes, loader and loader.digest)] if is_one_whole else hashes

    def check_unchanged(self) -> None:
        """A trainer may have deleted or written over local files since they were hashed.

        A new link or owner changes a file's stamp too, so then its content decides.
        """
        for path, (before, hashed) in self.stamps.items():
            try:
                if (now := stamp(path)) != before and hash_file(path) != hashed:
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
    pinned: dict[str, _hub.Listing] = field(default_factory=dict)  # parts resolved before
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
                    wanted[role] = self._needed(role, source, list(found.sizes))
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

    def _needed(self, role: str, source: object, names: list[str]) -> list[str]:
        weights = self._wants_weights(role)
        if weights and not _file_names.weight_files(names):
            raise NotFoundError(
                f"{source} has no weights: there is no model.safetensors or pytorch_model.bin "
                f"among its files ({listing(names) or 'none'})."
            )
        return _file_names.needed_files(names, weights=weights, code=self.location.trust_remote_code)

    def _read_local(self, role: str, source: Path) -> None:
        folder, names = local_files(self.location, role)
        has_named_weights = role != "model" or weight_format(self.location) is Format.TRANSFORMERS
        if has_named_weights:
            self._needed(role, source, names_in(source))
        stamps = {name: stamp(folder / name) for name in names}
        hashes = hash_files(folder, names)
        self.fetched.stamps |= {folder / name: (stamps[name], hashes[name]) for name in names}
        weights = _file_names.weight_files(names) if has_named_weights else names
        self.fetched.parts[role] = Part(folder, hashes, digest(hashes), weights)

    def _list(self, role: str, branch: Branch) -> _hub.Listing:
        commit = self.location.split_version(self.known_version).get(role)
        for candidate in commit, None:
            saved = _hub.cached_listing(branch.repo, branch.revision, candidate)
            if saved and (_file_names.weight_files(saved.sizes) or not self._wants_weights(role)):
                break
        else:
            saved = None
        try:
            return _hub.resolve_branch(branch.repo, branch.revision, self.cancellation, patient=not saved)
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
            fetched.lease = _disk_budget.reserve(size if scratch else 0, self.budget, self.cancellation)
        for role, names in wanted.items():
            found = fetched.listings[role]
            if scratch and fetched.lease:
                folder = fetched.lease.folder / role
                self._fill(folder, found, names, missing[role])
                hashes = {name: hash_file(folder / name) for name in names}
            else:
                folder = found.snapshot
                if fetched.lease:
                    fetched.lease.watch(_hub.repo_cache(found.repo))
                for name in missing[role]:
                    found.download(name, None, self.cancellation)
                hashes = hash_files(folder, names)
            _verify(folder, hashes, found, downloaded=missing[role])
            source = self.location.parts[role]
            if isinstance(source, Branch) and not self._temporary:
                _hub.save_ref(found, source.revision)
            fetched.parts[role] = Part(folder, hashes, found.commit, _file_names.weight_files(names))

    @property
    def _temporary(self) -> bool:
        return not self.keep and (self.location.clean_cache or self.budget is not None)

    def _use_scratch(self, size: int) -> bool:
        if self._temporary or self.keep:
            return self._temporary
        cache = _hub.repo_cache("any/repo").parent
        disk = shutil.disk_usage(next(p for p in (cache, *cache.absolute().parents) if p.exists()))
        kept_free = min(_KEPT_FREE, disk.total // 10)
        if disk.free - size >= kept_free + 2 * size:  # room for the scratch copies that follow
            return False
        self.fetched.notices.append(
            f"The disk of the hub cache is down to about {in_bytes(kept_free)} plus room to work, so "
            "further checkpoints are downloaded to scratch and deleted once scored."
        )
        return True

    def _fill(self, folder: Path, found: _hub.Listing, names: list[str], missing: list[str]) -> None:
        folder.mkdir()
        for name in names:
            if name in missing:
                found.download(name, folder, self.cancellation)
            else:
                (folder / name).symlink_to((found.snapshot / name).resolve())


def _verify(folder: Path, hashes: dict[str, str], found: _hub.Listing, downloaded: list[str]) -> None:
    for name, actual in hashes.items():
        if found.sha256.get(name, actual) != actual:
            remedy = f"Delete {(folder / name).resolve()} and run again."
            if name in downloaded:
                (folder / name).resolve().unlink()
                (folder / name).unlink(missing_ok=True)
                remedy = "Run again to fetch it afresh."
            raise StorageError(f"{name} of {found.repo} does not match the hub's hash. {remedy}")
