"""Measures of users' own sentences, questions and words."""

from stepgrid.measures.stimuli._bare_table import pairs_or_choices
from stepgrid.measures.stimuli._choices import Choices
from stepgrid.measures.stimuli._pairs import Pairs
from stepgrid.measures.stimuli._reading_times import ReadingTimes
from stepgrid.measures.stimuli._surprisal import Surprisal

__all__ = ["Choices", "Pairs", "ReadingTimes", "Surprisal", "pairs_or_choices"]
