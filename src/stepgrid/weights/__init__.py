"""From a branch or a path to a model: the hub, fetching, the disk budget, file formats and loading."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights._file_names import (
    has_config,
    has_tokenizer,
    needed_files,
    tokenizer_files,
    weight_files,
)
from stepgrid.weights._formats import (
    DCP_METADATA,
    LIGHTNING_SUFFIX,
    dcp_folder,
    files_under,
    is_being_deleted,
    local_files,
    names_in,
)
from stepgrid.weights._host_faults import HostError, NotHereError, TooLargeError, UnusableDeviceError
from stepgrid.weights._loader import Loader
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
    from stepgrid.weights._gpt_files import step_in_gpt_file
    from stepgrid.weights._hollow_models import load_hollow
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
    from stepgrid.weights._stored_tensors import StoredTensor, stored_tensors
    from stepgrid.weights._trainer_states import step_in_state_file

__getattr__ = lazy_exports(
    __name__,
    "_hub_faults",
    "_hub",
    "_disk_budget",
    "_fetch",
    "_inventory",
    "_devices",
    "_edits",
    "_gpt_files",
    "_loading",
    "_adapters",
    "_lengths",
    "_stored_tensors",
    "_hollow_models",
    "_trainer_states",
)

__all__ = [
    "DCP_METADATA",
    "LIGHTNING_SUFFIX",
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
    "StoredTensor",
    "TooLargeError",
    "UnreachableError",
    "UnusableDeviceError",
    "branch_commit",
    "branch_commits",
    "cached_listing",
    "can_tokenize",
    "check_device",
    "checksum",
    "choose_device",
    "clear_dead_leases",
    "count_parameters",
    "dataset_commit",
    "dcp_folder",
    "describe_device",
    "files_under",
    "has_config",
    "has_gpu",
    "has_tokenizer",
    "is_being_deleted",
    "is_repo_id",
    "kind_of",
    "load_classifier",
    "load_config",
    "load_hollow",
    "load_model",
    "load_tokenizer",
    "local_files",
    "names_in",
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
    "step_in_gpt_file",
    "step_in_state_file",
    "stored_tensors",
    "tokenizer_files",
    "tokenizer_id",
    "virtual_tokens",
    "weight_files",
]
