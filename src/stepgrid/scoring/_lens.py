"""The logit lens: an inner layer's states, passed through all that follows the last layer."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from stepgrid.errors import RunError
from stepgrid.scoring._calling import layers_of
from stepgrid.scoring._confirming import ordinary_ids
from stepgrid.scoring._predictions import Predictions
from stepgrid.scoring._scorer import Scorer


class LensReader:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def predictions(self, states: Tensor, targets: Tensor) -> Predictions:
        with self._scorer.running():
            return Predictions(self._scorer, self._tail(states[None])[0], targets)

    @cached_property
    def _tail(self) -> nn.Module:
        """The modules between the last layer and the head, such as the final norm.

        Each architecture has its own names for them. So they are found by watching a probe, and are used
        only if they turn the last layer's output into just what the head was given.
        """
        scorer, model = self._scorer, self._scorer.model
        outputs: list[Tensor] = []
        later: list[nn.Module] = []

        def after_layer(_: nn.Module, __: Any, output: Any) -> None:
            outputs.append((output if isinstance(output, Tensor) else output[0]).clone())
            later.clear()

        with ExitStack() as hooks:
            for module in model.modules():
                if not any(True for _ in module.children()):
                    hooks.enter_context(module.register_forward_hook(lambda own, *_: later.append(own)))
            for layer in layers_of(model):
                hooks.enter_context(layer.register_forward_hook(after_layer))
            expected = scorer.head.hidden(scorer.arguments({"input_ids": ordinary_ids(model, (1, 2))}))
        tail = nn.Sequential(*later)
        found = tail(outputs[-1]) if outputs else None
        if found is None or found.shape != expected.shape or not torch.allclose(found, expected, 1e-4, 1e-5):
            raise RunError(
                f"This {model.config.model_type} model does more than apply its modules in turn between its "
                "last layer and its head, so the logit lens cannot be applied to it."
            )
        return tail
