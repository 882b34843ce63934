"""Measures of what is inside a model."""

from stepgrid.measures.internals._geometry import Geometry
from stepgrid.measures.internals._head_scores import HeadScores
from stepgrid.measures.internals._logit_lens import LogitLens
from stepgrid.measures.internals._memorization import Memorization
from stepgrid.measures.internals._ngram_divergence import NgramDivergence
from stepgrid.measures.internals._probe import Probe
from stepgrid.measures.internals._similarity import Similarity
from stepgrid.measures.internals._text_measure import TextMeasure, ends_of_row
from stepgrid.measures.internals._weight_stats import WeightStats
