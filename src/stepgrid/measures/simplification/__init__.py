"""The reward for simplifying a paragraph, as a measure and for the recipe that trains on it."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.measures.simplification._formulas import UNTRAINED_DISCRIMINATOR, total
from stepgrid.measures.simplification._settings import MAX_TOKENS, TOTALS, RewardSettings
from stepgrid.measures.simplification._simplification import Simplification

if TYPE_CHECKING:
    from stepgrid.measures.simplification._judges import Discriminator
    from stepgrid.measures.simplification._reward import Reward, model_versions
    from stepgrid.measures.simplification._rewriter import Rewriter

__getattr__ = lazy_exports(__name__, "_judges", "_reward", "_rewriter")

__all__ = [
    "MAX_TOKENS",
    "TOTALS",
    "UNTRAINED_DISCRIMINATOR",
    "Discriminator",
    "Reward",
    "RewardSettings",
    "Rewriter",
    "Simplification",
    "model_versions",
    "total",
]
