"""What to ask of a checkpoint, beyond lm-eval's tasks. Any of these goes in `tasks`.

To write your own, subclass `Measure`: see docs/writing-a-measure.md. The protocol is in this folder, and
each kind of built-in measure has a folder below it.
"""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.measures._choice_metrics import AnswerKey, choice_means, item_text, list_column, pooled
from stepgrid.measures._encoding import ItemError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint, context_too_long, require_context_length
from stepgrid.measures._measure import Description, Measure, is_built_in
from stepgrid.measures._options import SHARED_SETTINGS, TEXT_SETTINGS, Limit, Options
from stepgrid.measures._prompts import PROMPT_OPTIONS, defer_chat_template, readable, render
from stepgrid.measures._result import Result, as_number, as_result
from stepgrid.measures._scores import ReadAhead, ScoredAhead
from stepgrid.measures._text_reader import Reader, TextToRead, batches_of_text, needs_states
from stepgrid.measures.internals import (
    Geometry,
    HeadScores,
    LogitLens,
    Memorization,
    NgramDivergence,
    Probe,
    Similarity,
    WeightStats,
)
from stepgrid.measures.interventions import (
    Ablation,
    Gradients,
    HeadAblation,
    Patching,
    Sharpness,
    checked_text,
    read_text_for_means,
    require_heads,
)
from stepgrid.measures.losses import SpanLoss, TargetLoss, TextLoss, TokenLoss
from stepgrid.measures.simplification import (
    MAX_TOKENS,
    TOTALS,
    UNTRAINED_DISCRIMINATOR,
    RewardSettings,
    Simplification,
    total,
)
from stepgrid.measures.stimuli import Choices, Pairs, ReadingTimes, Surprisal, pairs_or_choices
from stepgrid.measures.tokenizers import Morphemes, VocabularyOverlap, WordAcquisition, WordBoundaries
from stepgrid.scoring import Edit

if TYPE_CHECKING:
    from stepgrid.measures.simplification import Discriminator, Reward, Rewriter, model_versions

__getattr__ = lazy_exports(__name__)

__all__ = [
    "Choices",
    "Description",
    "Edit",
    "Geometry",
    "Gradients",
    "HeadAblation",
    "HeadScores",
    "LoadedCheckpoint",
    "LogitLens",
    "Measure",
    "Memorization",
    "Morphemes",
    "NgramDivergence",
    "Pairs",
    "Patching",
    "Probe",
    "ReadingTimes",
    "Result",
    "Sharpness",
    "Similarity",
    "Simplification",
    "SpanLoss",
    "Surprisal",
    "TargetLoss",
    "TextLoss",
    "TokenLoss",
    "VocabularyOverlap",
    "WeightStats",
    "WordAcquisition",
    "WordBoundaries",
]
