"""Token ids in; log-probabilities, text, states and attention out. No tasks, files or Dask."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.scoring._plan import Bools, Floats, Ints, Plan, Request, Scores, cells_of, offsets_of

if TYPE_CHECKING:
    from stepgrid.scoring._causal import CausalScorer
    from stepgrid.scoring._conditional import PrefixScorer, Seq2SeqScorer, require_custom_masks
    from stepgrid.scoring._generation import Decoding, generate
    from stepgrid.scoring._kernels import fast_inference
    from stepgrid.scoring._logits import additive_mask, logits_at, padded
    from stepgrid.scoring._masked import MaskedRequest, MaskedScorer
    from stepgrid.scoring._scorer import NotFiniteError, Scorer, require_finite

__getattr__ = lazy_exports(
    __name__, "_causal", "_generation", "_masked", "_scorer", "_conditional", "_logits", "_kernels"
)

__all__ = [
    "Bools",
    "CausalScorer",
    "Decoding",
    "Floats",
    "Ints",
    "MaskedRequest",
    "MaskedScorer",
    "NotFiniteError",
    "Plan",
    "PrefixScorer",
    "Request",
    "Scorer",
    "Scores",
    "Seq2SeqScorer",
    "additive_mask",
    "cells_of",
    "fast_inference",
    "generate",
    "logits_at",
    "offsets_of",
    "padded",
    "require_custom_masks",
    "require_finite",
]
