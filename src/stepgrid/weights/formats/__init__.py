"""The forms in which trainers leave a checkpoint on disk. Each is one entry of `FORMATS`."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights.formats._folders import files_under, is_cut_short, json_in, names_in
from stepgrid.weights.formats._format import LIGHTNING_SUFFIX, Format
from stepgrid.weights.formats._list import FORMATS, format_of
from stepgrid.weights.formats._stand_ins import fields_of_saved_object
from stepgrid.weights.formats._state_files import FILE_SUFFIXES
from stepgrid.weights.formats._transformers import (
    ACCELERATES_MARK,
    SavedModel,
    is_accelerate_state,
    repo_names_in,
)
from stepgrid.weights.formats._wrappers import renamings, unwrapped

if TYPE_CHECKING:
    from stepgrid.weights.formats._pickles import read_state_file, unsafe_pickle, values_of
    from stepgrid.weights.formats._stored_tensors import StoredTensor, tensors_in

__getattr__ = lazy_exports(__name__, "_stored_tensors", "_pickles")

__all__ = [
    "ACCELERATES_MARK",
    "FILE_SUFFIXES",
    "FORMATS",
    "LIGHTNING_SUFFIX",
    "Format",
    "SavedModel",
    "StoredTensor",
    "fields_of_saved_object",
    "files_under",
    "format_of",
    "is_accelerate_state",
    "is_cut_short",
    "json_in",
    "names_in",
    "read_state_file",
    "renamings",
    "repo_names_in",
    "tensors_in",
    "unsafe_pickle",
    "unwrapped",
    "values_of",
]
