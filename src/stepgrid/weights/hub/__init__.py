"""The hub: resolving a branch, fetching its files within the disk budget, and what to do when it fails."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights.hub._disk_budget import Lease, clear_dead_leases, reserve, scratch_folder

if TYPE_CHECKING:
    from stepgrid.weights.hub._client import (
        Listing,
        branch_commit,
        branch_commits,
        cached_listing,
        dataset_commit,
        ref_names,
        repo_cache,
        resolve_branch,
        save_ref,
    )
    from stepgrid.weights.hub._faults import AllowanceError, UnreachableError
    from stepgrid.weights.hub._inventory import Inventory

__getattr__ = lazy_exports(__name__)
