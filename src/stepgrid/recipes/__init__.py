"""Small trainers that write runs which `LocalCheckpoints` reads. Importing them loads no torch.

    grid = GrowingTokens("corpus.txt", steps=2000).train("runs/grown")

`stepgrid train NAME --help` describes each one's options.
"""

from stepgrid.recipes._growing import GrowingTokens
from stepgrid.recipes._options import options_of
from stepgrid.recipes._prefix import Multitask, SpanCorruption
from stepgrid.recipes._simplify import Simplify

__all__ = ["GrowingTokens", "Multitask", "Simplify", "SpanCorruption"]
