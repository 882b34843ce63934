"""Talking to the hub: resolve a branch to its commit, then fetch single files by that commit.

That order works on every mirror, and never lets a moved branch mix two versions' files.
"""

import json
import re
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, file_download, utils
from huggingface_hub.utils._xet import abort_xet_session
from tqdm import tqdm

from stepgrid._support import (
    NEVER_CANCELLED,
    Cancellation,
    digest,
    read_cache,
    warn,
    write_atomically,
    write_cache,
)
from stepgrid.errors import StepgridError
from stepgrid.weights.hub._faults import XetError, ask_hub

_TIMEOUT: float = 20  # seconds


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
        return ask_hub(
            f"{name} of {self.repo}",
            lambda: file_download.get_hf_file_metadata(url, timeout=_TIMEOUT).size or 0,
            cancellation,
        )

    def read_json(self, name: str, cancellation: Cancellation = NEVER_CANCELLED) -> dict[str, Any] | None:
        """A small file, fetched if need be, and not kept. None if it is not JSON."""
        with suppress(ValueError), tempfile.TemporaryDirectory() as scratch:
            if not (file := self.snapshot / name).is_file():
                self.download(name, Path(scratch), cancellation)
                file = Path(scratch, name)
            content = json.loads(file.read_bytes())
            return content if isinstance(content, dict) else None
        return None

    def download(self, name: str, folder: Path | None, cancellation: Cancellation = NEVER_CANCELLED) -> None:
        """Into `folder`, or the hub cache. The client gives a file its name only once it is whole."""
        this_thread = threading.current_thread()

        class Silent(tqdm):
            monitor_interval = 0  # Otherwise each such class would start a thread that never ends.

            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(disable=True)

            def update(self, n: float | None = 1) -> None:
                if threading.current_thread() is this_thread:
                    cancellation.check()
                elif cancellation.is_cancelled:  # Xet reports from a thread of its own, and ignores errors.
                    abort_xet_session()

        def get() -> None:
            try:
                with cancellation.stopping_with(abort_xet_session):
                    file_download.hf_hub_download(
                        self.repo, name, revision=self.commit, local_dir=folder, tqdm_class=Silent
                    )
            except (RuntimeError, ConnectionError, TimeoutError) as error:
                cancellation.check()
                if type(error).__module__ == "builtins":
                    raise XetError(str(error)) from None
                raise

        ask_hub(f"{name} of {self.repo}", get, cancellation)


def repo_cache(repo: str) -> Path:
    name = file_download.repo_folder_name(repo_id=repo, repo_type="model")
    return Path(constants.HF_HUB_CACHE, name)


def resolve_branch(
    repo: str, revision: str, cancellation: Cancellation = NEVER_CANCELLED, *, patient: bool = True
) -> Listing:
    """What a branch names now. Unless `patient`, a hub that cannot be connected to is not retried."""
    api = HfApi()
    info = ask_hub(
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
        {file.rfilename: file.lfs.sha256 for file in files if file.lfs and _is_hash(file.lfs.sha256)},
        {file.rfilename: file.blob_id for file in files if file.blob_id and _is_hash(file.blob_id)},
    )


def _is_hash(text: str) -> bool:
    """To a caller who has no access to a gated repo, the hub gives asterisks."""
    return re.fullmatch(r"[0-9a-f]+", text) is not None


def cached_listing(repo: str, revision: str, commit: str | None = None) -> Listing | None:
    """What the cache holds of `commit`, or else of the commit that the branch last named."""
    commits = [commit, revision]
    with suppress(OSError):
        commits.append((repo_cache(repo) / "refs" / revision).read_text().strip())
    for candidate in filter(None, commits):
        snapshot = Listing(repo, candidate, {}).snapshot
        if snapshot.is_dir():
            files = filter(Path.is_file, snapshot.rglob("*"))
            return Listing(
                repo, candidate, {f.relative_to(snapshot).as_posix(): f.stat().st_size for f in files}
            )
    return None


def save_ref(listing: Listing, revision: str) -> None:
    """Record a branch's commit where transformers also looks. Its snapshot must exist."""
    if revision != listing.commit and listing.snapshot.is_dir():
        with suppress(OSError):  # a shared cache may be read-only
            ref = repo_cache(listing.repo) / "refs" / revision
            if not ref.exists() or ref.read_text() != listing.commit:
                write_atomically(ref, listing.commit.encode())


def branch_commit(repo: str, revision: str) -> str:
    """What a branch names now. A file's headers say so, and asking for those is no API call."""
    commit = _commit_in_headers(repo, "model", revision, "config.json")
    return commit or resolve_branch(repo, revision, patient=False).commit  # Mirrors serve files by commit.


def dataset_commit(repo: str, revision: str) -> str | None:
    """None if the hub will not say."""
    return _commit_in_headers(repo, "dataset", revision, "README.md")


def _commit_in_headers(repo: str, kind: str, revision: str, name: str) -> str | None:
    url = file_download.hf_hub_url(repo, name, repo_type=kind, revision=revision)

    def from_headers() -> str | None:
        try:
            return file_download.get_hf_file_metadata(url, timeout=_TIMEOUT).commit_hash
        except errors.HfHubHTTPError as error:  # A file that is not there still has the commit's header.
            return error.response.headers.get(constants.HUGGINGFACE_HEADER_X_REPO_COMMIT)

    return ask_hub(f"{repo} at {revision}", from_headers, patient=False)


def branch_commits(repo: str, *, patient: bool = True) -> dict[str, str]:
    """The commit of every branch. Tags, whose target need not be a commit, have empty text."""

    def get() -> Any:  # The client's `list_repo_refs` takes no timeout.
        url = f"{constants.ENDPOINT}/api/models/{repo}/refs"
        response = utils.get_session().get(url, headers=utils.build_hf_headers(), timeout=_TIMEOUT)
        utils.hf_raise_for_status(response)
        return response.json()

    refs = ask_hub(f"the branches of {repo}", get, patient=patient)
    tags = dict.fromkeys((tag["name"] for tag in refs["tags"]), "")
    return tags | {branch["name"]: branch["targetCommit"] for branch in refs["branches"]}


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
