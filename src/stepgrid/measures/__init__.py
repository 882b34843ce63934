"""What to ask of a checkpoint, beyond lm-eval's tasks. Any of these goes in `tasks`.

To write your own, subclass `Measure`: see docs/writing-a-measure.md. The protocol is in this folder, and
each kind of built-in measure has a folder below it.
"""

from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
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
from stepgrid.measures.losses import SpanLoss, TargetLoss, TextLoss, TokenLoss
from stepgrid.measures.simplification import Simplification
from stepgrid.measures.stimuli import Choices, Pairs, ReadingTimes, Surprisal
from stepgrid.measures.tokenizers import Morphemes, VocabularyOverlap, WordAcquisition, WordBoundaries

__all__ = [
    "Choices",
    "Description",
    "Geometry",
    "HeadScores",
    "LoadedCheckpoint",
    "LogitLens",
    "Measure",
    "Memorization",
    "Morphemes",
    "NgramDivergence",
    "Pairs",
    "Probe",
    "ReadingTimes",
    "Result",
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
