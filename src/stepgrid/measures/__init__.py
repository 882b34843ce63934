"""What to ask of a checkpoint, beyond lm-eval's tasks. Each of these goes in `tasks`."""

from stepgrid.measures.internals._weight_stats import WeightStats
from stepgrid.measures.losses._span_loss import SpanLoss
from stepgrid.measures.losses._target_loss import TargetLoss
from stepgrid.measures.losses._token_loss import TextLoss, TokenLoss
from stepgrid.measures.simplification._simplification import Simplification
from stepgrid.measures.stimuli._pairs_and_choices import Choices, Pairs
from stepgrid.measures.stimuli._surprisal import Surprisal
from stepgrid.measures.tokenizers._segmentation import Morphemes, WordBoundaries
from stepgrid.measures.tokenizers._vocabulary import VocabularyOverlap, WordAcquisition

__all__ = [
    "Choices",
    "Morphemes",
    "Pairs",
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
