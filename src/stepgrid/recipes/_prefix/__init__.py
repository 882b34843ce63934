"""Turning a causal model into a prefix language model, and fine-tuning it."""

from stepgrid.recipes._prefix._recipe import Multitask, SpanCorruption
