"""From a branch or a path to a model: the hub, fetching, the disk budget, file formats and loading."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights._file_names import has_tokenizer, has_weights, needed_files, tokenizer_files
from stepgrid.weights._host_faults import HostError, NotHereError, TooLargeError, UnusableDeviceError
from stepgrid.weights._local_files import is_being_deleted, local_files
from stepgrid.weights._location import Branch, Loader, Location, Source, is_repo_id, source_named
from stepgrid.weights.formats import (
    ACCELERATES_MARK,
    FILE_SUFFIXES,
    LIGHTNING_SUFFIX,
    fields_of_saved_object,
    files_under,
    format_of,
    is_accelerate_state,
    is_cut_short,
    json_in,
    names_in,
)
from stepgrid.weights.hub import clear_dead_leases, scratch_folder

if TYPE_CHECKING:
    from stepgrid.weights._adapters import read_adapter, virtual_tokens
    from stepgrid.weights._devices import check_device, choose_device, describe_device, has_gpu
    from stepgrid.weights._edits import checksum, state_of_model, state_of_tokenizer
    from stepgrid.weights._fetch import Fetched, Fetcher
    from stepgrid.weights._hollow_models import load_hollow, stored_tensors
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
        without_weights,
    )
    from stepgrid.weights.formats import StoredTensor, read_state_file, values_of
    from stepgrid.weights.hub import (
        AllowanceError,
        Inventory,
        UnreachableError,
        branch_commit,
        branch_commits,
        cached_listing,
        dataset_commit,
        ref_names,
        resolve_branch,
    )

__getattr__ = lazy_exports(__name__)
