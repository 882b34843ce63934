"""The forms in which trainers leave a checkpoint on disk. Each is one entry of `FORMATS`."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.weights.formats._format import LIGHTNING_SUFFIX, files_under, is_cut_short, json_in, names_in
from stepgrid.weights.formats._list import format_of
from stepgrid.weights.formats._stand_ins import fields_of_saved_object
from stepgrid.weights.formats._state_files import FILE_SUFFIXES
from stepgrid.weights.formats._transformers import (
    ACCELERATES_MARK,
    SavedModel,
    is_accelerate_state,
    repo_names_in,
)
from stepgrid.weights.formats._which_model import renamings, unwrapped

if TYPE_CHECKING:
    from stepgrid.weights.formats._tensor_files import (
        StoredTensor,
        read_state_file,
        tensors_in,
        unsafe_pickle,
        values_of,
    )

__getattr__ = lazy_exports(__name__)
