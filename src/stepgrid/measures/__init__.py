"""What to ask of a checkpoint, beyond lm-eval's tasks. Each of these goes in `tasks`."""

from stepgrid.measures._simplification import Simplification
from stepgrid.measures._span_loss import SpanLoss
from stepgrid.measures._stimuli import Choices, Pairs
from stepgrid.measures._surprisal import Surprisal
from stepgrid.measures._target_loss import TargetLoss
from stepgrid.measures._token_loss import TextLoss, TokenLoss
from stepgrid.measures._tokenizers._segmentation import Morphemes, WordBoundaries
from stepgrid.measures._tokenizers._vocabulary import VocabularyOverlap, WordAcquisition
from stepgrid.measures._weights import WeightStats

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
