"""Talking to the hub: resolve a branch to its commit, then fetch single files by that commit.

That order works on every mirror, and never lets a moved branch mix two versions' files.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from huggingface_hub import HfApi, constants, errors, file_download
from tqdm import tqdm

from stepgrid._support import (
    NEVER_CANCELLED,
    Cancellation,
    digest,
    read_cache,
    reason,
    warn,
    write_atomically,
    write_cache,
)
from stepgrid.errors import NotFoundError, StepgridError, StorageError

T = TypeVar("T")

RETRY_DELAYS = (0.5, 1, 2, 4, 8, 16)  # seconds
_LONGEST_DELAY = 300
_TIMEOUT = 20


class UnreachableError(StorageError):
    """The hub gave no answer, as opposed to saying no."""


@dataclass(frozen=True)
class Listing:
    """The files of one commit. Mirrors give neither sizes nor hashes."""

    repo: str
    commit: str
    sizes: dict[str, int | None]
    sha256: dict[str, str] = field(default_factory=dict)  # of large files
    git_ids: dict[str, str] = field(default_factory=dict)

    @property
    def snapshot(self) -> Path:
        return repo_cache(self.repo) / "snapshots" / self.commit

    def size(self, name: str, cancellation: Cancellation = NEVER_CANCELLED) -> int:
        if (size := self.sizes[name]) is not None:
            return size
        url = file_download.hf_hub_url(self.repo, name, revision=self.commit)
        return _ask(
            f"{name} of {self.repo}",
            lambda: file_download.get_hf_file_metadata(url, timeout=_TIMEOUT).size or 0,
            cancellation,
        )

    def download(self, name: str, folder: Path | None, cancellation: Cancellation = NEVER_CANCELLED) -> None:
        """Into `folder`, or the hub cache. The client gives a file its name only once it is whole."""

        class Silent(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(disable=True)

            def update(self, n: float | None = 1) -> None:
                cancellation.check()

        def get() -> Any:
            return file_download.hf_hub_download(
                self.repo, name, revision=self.commit, local_dir=folder, tqdm_class=Silent
            )

        _ask(f"{name} of {self.repo}", get, cancellation)


def repo_cache(repo: str) -> Path:
    name = file_download.repo_folder_name(repo_id=repo, repo_type="model")
    return Path(constants.HF_HUB_CACHE, name)


def resolve_branch(
    repo: str, revision: str, cancellation: Cancellation = NEVER_CANCELLED, *, patient: bool = True
) -> Listing:
    """What a branch names now. Unless `patient`, a hub that cannot be connected to is not retried."""
    api = HfApi()
    info = _ask(
        f"{repo} at {revision}",
        lambda: api.model_info(repo, revision=revision, files_metadata=True, timeout=_TIMEOUT),
        cancellation,
        patient=patient,
    )
    files = info.siblings or []
    return Listing(
        repo,
        str(info.sha),
        {file.rfilename: file.size for file in files},
        {file.rfilename: file.lfs.sha256 for file in files if file.lfs},
        {file.rfilename: file.blob_id for file in files if file.blob_id},
    )


def cached_listing(repo: str, revision: str, commit: str | None = None) -> Listing | None:
    """What the cache holds of `commit`, or else of the commit that the branch last named."""
    commits = [commit, revision]
    with suppress(OSError):
        commits.append((repo_cache(repo) / "refs" / revision).read_text().strip())
    for candidate in filter(None, commits):
        if (snapshot := Listing(repo, candidate, {}).snapshot).is_dir():
            files = [path for path in snapshot.iterdir() if path.is_file()]
            return Listing(repo, candidate, {path.name: path.stat().st_size for path in files})
    return None


def save_ref(listing: Listing, revision: str) -> None:
    """Record a branch's commit where transformers also looks. Its snapshot must exist."""
    if revision != listing.commit and listing.snapshot.is_dir():
        with suppress(OSError):  # a shared cache may be read-only
            ref = repo_cache(listing.repo) / "refs" / revision
            if not ref.exists() or ref.read_text() != listing.commit:
                write_atomically(ref, listing.commit.encode())


def branch_commits(repo: str, *, patient: bool = True) -> dict[str, str]:
    """The commit of every branch. Tags, whose target need not be a commit, have empty text."""
    refs = _ask(f"the branches of {repo}", lambda: HfApi().list_repo_refs(repo), patient=patient)
    tags = dict.fromkeys((tag.name for tag in refs.tags), "")
    return tags | {branch.name: branch.target_commit for branch in refs.branches}


def ref_names(repo: str, *, max_age: float = 0) -> list[str]:
    """A repo's branches and tags. A saved list serves if young enough, or if the hub will not."""
    cache_name = f"refs/{digest(constants.ENDPOINT, repo)}"
    saved = read_cache(cache_name)
    if saved and time.time() - saved["time"] < max_age:
        return saved["names"]
    try:
        names = list(branch_commits(repo, patient=not saved))
    except StepgridError as error:
        if not saved:
            raise
        warn(f"Using the saved list of the branches of {repo}. {error}")
        return saved["names"]
    write_cache(cache_name, {"time": time.time(), "names": names})
    return names


def _ask(
    what: str, call: Callable[[], T], cancellation: Cancellation = NEVER_CANCELLED, *, patient: bool = True
) -> T:
    """Call the hub, backing off while the fault may pass, and put its errors in plain words."""
    delays = iter(RETRY_DELAYS)
    while True:
        cancellation.check()
        try:
            return call()
        except (OSError, httpx2.HTTPError) as error:
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
            fault = cause or error
            if not _may_pass(fault):
                raise _explain(what, fault) from None
            down = isinstance(fault, httpx2.ConnectError | httpx2.ConnectTimeout)
            delay = next(delays, None)
            if delay is None or (down and (not patient or delay > 2)):
                message = f"The hub did not answer for {what} ({_brief(fault)}). Try again later."
                raise UnreachableError(message) from None
            wake = time.monotonic() + max(delay * random.SystemRandom().uniform(1, 1.5), _asked(fault))
        while time.monotonic() < wake:
            cancellation.check()
            time.sleep(0.05)


def _status(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _may_pass(error: BaseException) -> bool:
    cut_short = "Consistency check failed" in str(error)
    busy = _status(error) in (408, 429) or _status(error) >= 500
    return cut_short or busy or isinstance(error, httpx2.TransportError)


def _asked(error: BaseException) -> float:
    """Seconds for which the hub asked to be left alone."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    seconds = headers.get("Retry-After") or headers.get("RateLimit", "").rpartition("t=")[2]
    return min(float(seconds), _LONGEST_DELAY) if seconds.isdecimal() else 0


def _brief(error: BaseException) -> str:
    return f"HTTP {_status(error)}" if _status(error) else reason(error).splitlines()[0]


def _explain(what: str, error: BaseException) -> StepgridError:
    login = "log in with `hf auth login` or set HF_TOKEN, on the workers too"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return UnreachableError(
            f"HF_HUB_OFFLINE is set, so the hub cannot be asked for {what}. "
            "`stepgrid download` fills the cache on a machine that is online."
        )
    if isinstance(error, errors.GatedRepoError):
        return StorageError(f"Access to {what} is gated. Accept its terms on the hub, then {login}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return NotFoundError(f"The hub has no such branch: {what}.")
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) == 404:
        return NotFoundError(f"The hub does not have {what}. If it is private, {login}.")
    if _status(error) in (401, 403):
        return StorageError(f"The hub refused {what} ({_brief(error)}). If it is private, {login}.")
    return StorageError(f"Could not fetch {what}: {_brief(error)}")
