"""Training a GPT-2 whose vocabulary grows."""

from stepgrid.recipes._growing._recipe import GrowingTokens
