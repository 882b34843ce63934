"""The reward for simplifying a paragraph, as a measure and for the recipe that trains on it."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.measures.simplification._formulas import (
    MAX_TOKENS,
    TOTALS,
    UNTRAINED_DISCRIMINATOR,
    RewardSettings,
    total,
)
from stepgrid.measures.simplification._simplification import Simplification

if TYPE_CHECKING:
    from stepgrid.measures.simplification._judges import Discriminator
    from stepgrid.measures.simplification._reward import Reward, model_versions
    from stepgrid.measures.simplification._rewriter import Rewriter

__getattr__ = lazy_exports(__name__)
