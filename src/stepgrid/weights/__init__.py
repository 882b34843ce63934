"""From a branch or a path to a model: the hub, fetching, the disk budget, file formats and loading."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights._file_names import (
    has_config,
    has_tokenizer,
    has_weights,
    needed_files,
    tokenizer_files,
)
from stepgrid.weights._host_faults import HostError, NotHereError, TooLargeError, UnusableDeviceError
from stepgrid.weights._loader import Loader
from stepgrid.weights._local_files import is_being_deleted, local_files
from stepgrid.weights._location import Branch, Location, Source, is_repo_id, source_named

if TYPE_CHECKING:
    from stepgrid.weights._adapters import read_adapter, virtual_tokens
    from stepgrid.weights._devices import (
        check_device,
        choose_device,
        describe_device,
        has_gpu,
    )
    from stepgrid.weights._disk_budget import clear_dead_leases, scratch_folder
    from stepgrid.weights._edits import checksum, state_of_model, state_of_tokenizer
    from stepgrid.weights._fetch import Fetched, Fetcher
    from stepgrid.weights._hollow_models import load_hollow, stored_tensors
    from stepgrid.weights._hub import (
        branch_commit,
        branch_commits,
        cached_listing,
        dataset_commit,
        ref_names,
        resolve_branch,
    )
    from stepgrid.weights._hub_faults import AllowanceError, UnreachableError
    from stepgrid.weights._inventory import Inventory
    from stepgrid.weights._lengths import stated_max_length
    from stepgrid.weights._loading import (
        SPARE,
        can_tokenize,
        check_which_model,
        count_parameters,
        kind_of,
        load_classifier,
        load_config,
        load_model,
        load_tokenizer,
        package_of_model,
        peek_config,
        quiet_transformers,
        tokenizer_id,
    )

__getattr__ = lazy_exports(
    __name__,
    "_hub_faults",
    "_hub",
    "_disk_budget",
    "_fetch",
    "_inventory",
    "_devices",
    "_edits",
    "_loading",
    "_adapters",
    "_lengths",
    "_hollow_models",
)

__all__ = [
    "SPARE",
    "AllowanceError",
    "Branch",
    "Fetched",
    "Fetcher",
    "HostError",
    "Inventory",
    "Loader",
    "Location",
    "NotHereError",
    "Source",
    "TooLargeError",
    "UnreachableError",
    "UnusableDeviceError",
    "branch_commit",
    "branch_commits",
    "cached_listing",
    "can_tokenize",
    "check_device",
    "check_which_model",
    "checksum",
    "choose_device",
    "clear_dead_leases",
    "count_parameters",
    "dataset_commit",
    "describe_device",
    "has_config",
    "has_gpu",
    "has_tokenizer",
    "has_weights",
    "is_being_deleted",
    "is_repo_id",
    "kind_of",
    "load_classifier",
    "load_config",
    "load_hollow",
    "load_model",
    "load_tokenizer",
    "local_files",
    "needed_files",
    "package_of_model",
    "peek_config",
    "quiet_transformers",
    "read_adapter",
    "ref_names",
    "resolve_branch",
    "scratch_folder",
    "source_named",
    "state_of_model",
    "state_of_tokenizer",
    "stated_max_length",
    "stored_tensors",
    "tokenizer_files",
    "tokenizer_id",
    "virtual_tokens",
]
