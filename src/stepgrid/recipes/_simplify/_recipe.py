"""The public class: the options, and which trainer takes them."""

from typing import TYPE_CHECKING

from stepgrid._support import require_extra
from stepgrid.recipes._recipe import Recipe
from stepgrid.recipes._simplify._options import SimplifyOptions

if TYPE_CHECKING:
    import torch

    from stepgrid.recipes._trainer import Trainer


class Simplify(SimplifyOptions, Recipe):
    """Teach a model to simplify: of k rewrites, favour those whose reward beats their mean."""

    def _trainer(self, device: "torch.device") -> "Trainer":
        require_extra(self._name, "wordfreq", "pytorch_optimizer")
        from stepgrid.recipes._simplify._trainer import SimplifyTrainer

        return SimplifyTrainer(self, device)
