"""Measures of what is inside a model."""
