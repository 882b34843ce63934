"""Measures of what is inside a model."""

from stepgrid.measures.internals._weight_stats import WeightStats

__all__ = ["WeightStats"]
