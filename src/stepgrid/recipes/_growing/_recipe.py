"""The public class: the options, and which trainer takes them."""

from typing import TYPE_CHECKING

from stepgrid._support import require_extra
from stepgrid.recipes._growing._options import GrowingOptions
from stepgrid.recipes._recipe import Recipe

if TYPE_CHECKING:
    import torch

    from stepgrid.recipes._trainer import Trainer


class GrowingTokens(GrowingOptions, Recipe):
    """Train a GPT-2 from characters, merging the tokens that it most strongly associates."""

    def _trainer(self, device: "torch.device") -> "Trainer":
        require_extra(self._name, "unidecode")
        from stepgrid.recipes._growing._trainer import GrowingTrainer

        return GrowingTrainer(self, device)
