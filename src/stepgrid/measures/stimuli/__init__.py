"""Measures of users' own sentences, questions and words."""

from stepgrid.measures.stimuli._base import warn_of_spaces
from stepgrid.measures.stimuli._choices import Choices, pairs_or_choices
from stepgrid.measures.stimuli._pairs import Pairs
from stepgrid.measures.stimuli._reading_times import ReadingTimes
from stepgrid.measures.stimuli._surprisal import Surprisal
