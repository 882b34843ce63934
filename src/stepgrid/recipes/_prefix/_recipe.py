"""The public classes: the options, and which trainer takes them."""

from typing import TYPE_CHECKING

from stepgrid.recipes._prefix._options import MultitaskOptions, SpanOptions
from stepgrid.recipes._recipe import Recipe

if TYPE_CHECKING:
    import torch

    from stepgrid.recipes._trainer import Trainer


class SpanCorruption(SpanOptions, Recipe):
    """Adapt a causal model into a prefix language model, by teaching it to restore hidden spans."""

    def _trainer(self, device: "torch.device") -> "Trainer":
        from stepgrid.recipes._prefix._spans import SpanTrainer

        return SpanTrainer(self, device)


class Multitask(MultitaskOptions, Recipe):
    """Fine-tune on packed inputs and targets, with the loss on the targets alone."""

    def _trainer(self, device: "torch.device") -> "Trainer":
        from stepgrid.recipes._prefix._multitask import MultitaskTrainer

        return MultitaskTrainer(self, device)
