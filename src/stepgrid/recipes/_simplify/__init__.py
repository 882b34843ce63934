"""Learning to simplify paragraphs with no examples of it, by k-SCST."""

from stepgrid.recipes._simplify._recipe import Simplify
