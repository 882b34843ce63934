"""Measures of a checkpoint's tokenizer, which load no weights."""

from stepgrid.measures.tokenizers._segmentation import Morphemes, WordBoundaries
from stepgrid.measures.tokenizers._vocabulary import VocabularyOverlap, WordAcquisition
