"""Token ids in; log-probabilities, text, states and attention out. No tasks, files or Dask."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.scoring._generation_options import SAMPLING_METHOD, options_see_padding
from stepgrid.scoring._packing import TreePlan
from stepgrid.scoring._plan import (
    Bools,
    Floats,
    Ints,
    MaskedRequest,
    Request,
    RowPlan,
    cells_of,
    flatten,
    offsets_of,
)
from stepgrid.scoring._windows import Window, windows_of_requests

if TYPE_CHECKING:
    from stepgrid.scoring._calling import embedding_shape
    from stepgrid.scoring._causal import CausalScorer
    from stepgrid.scoring._conditional import PrefixScorer, Seq2SeqScorer, require_custom_masks
    from stepgrid.scoring._generation import Decoding, generate
    from stepgrid.scoring._guard import NotFiniteError, require_finite
    from stepgrid.scoring._layers import LayerBatch, read_layers
    from stepgrid.scoring._logits import additive_mask, logits_at, padded
    from stepgrid.scoring._masked import MaskedScorer
    from stepgrid.scoring._predictions import Predictions
    from stepgrid.scoring._reading import TextBatch, full_widths, read_windows
    from stepgrid.scoring._scorer import Scorer
    from stepgrid.scoring._spill import SpilledStates
    from stepgrid.scoring._torch_state import default_torch_state
    from stepgrid.scoring.backends import (
        Backend,
        StoredWeight,
        choose_backend,
        fast_inference,
        replace_weights,
        weights_of,
    )

__getattr__ = lazy_exports(
    __name__,
    "_torch_state",
    "backends",
    "_confirming",
    "_causal",
    "_conditional",
    "_generation",
    "_guard",
    "_layers",
    "_logits",
    "_masked",
    "_scorer",
    "_reading",
    "_spill",
    "_calling",
)

__all__ = [
    "SAMPLING_METHOD",
    "Backend",
    "Bools",
    "CausalScorer",
    "Decoding",
    "Floats",
    "Ints",
    "LayerBatch",
    "MaskedRequest",
    "MaskedScorer",
    "NotFiniteError",
    "Predictions",
    "PrefixScorer",
    "Request",
    "RowPlan",
    "Scorer",
    "Seq2SeqScorer",
    "SpilledStates",
    "StoredWeight",
    "TextBatch",
    "TreePlan",
    "Window",
    "additive_mask",
    "cells_of",
    "choose_backend",
    "default_torch_state",
    "embedding_shape",
    "fast_inference",
    "flatten",
    "full_widths",
    "generate",
    "logits_at",
    "offsets_of",
    "options_see_padding",
    "padded",
    "read_layers",
    "read_windows",
    "replace_weights",
    "require_custom_masks",
    "require_finite",
    "weights_of",
    "windows_of_requests",
]
