"""Measures of users' own sentences, questions and words."""

from stepgrid.measures.stimuli._pairs_and_choices import Choices, Pairs, pairs_or_choices
from stepgrid.measures.stimuli._surprisal import Surprisal

__all__ = ["Choices", "Pairs", "Surprisal", "pairs_or_choices"]
