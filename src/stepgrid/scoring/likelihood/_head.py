"""The output head, which is applied only where a token is scored."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._calling import (
    call_model,
    embedding_shape,
    logits_of,
    output_embeddings,
    takes,
    usual_states,
)
from stepgrid.scoring._softmax import BITS_PER_NAT, BlockSoftmax, Softmax
from stepgrid.scoring.backends import Backend


class _HeadReached(Exception):
    """Ends a forward pass at the head. Its argument is the head's input."""


class Head:
    """Splits a model at its output embeddings: `hidden` is the first half, and `logits` the second."""

    def __init__(self, model: Any, any_inputs: Mapping[str, Any] | None) -> None:
        """`any_inputs` is a minimal valid call of the model. With None, the model is not split, or called."""
        self._model, self._any_inputs = model, any_inputs or {}
        module = output_embeddings(model)
        self._module = module if module is not None and any_inputs else nn.Identity()
        weight = getattr(module, "weight", None)
        self.vocabulary = len(weight) if isinstance(weight, Tensor) else embedding_shape(model)[0]
        self.is_split = False  # If not, `hidden` gives the logits.
        self._is_just_linear = False
        if any_inputs:
            with self._module.register_forward_pre_hook(lambda *_: setattr(self, "is_split", True)):
                sample = self.hidden(any_inputs)
            self._is_just_linear = self.is_split and self._is_linear(sample.shape[-1])
            if not self._is_just_linear:
                self.vocabulary = self.logits(sample[0]).shape[-1]

    def logits(self, hidden: Tensor) -> Tensor:
        """[position, word], by the model's own code, which may cap or scale them."""
        if self._is_just_linear:
            return self._module(hidden)
        return self._logits_by_model(hidden) if self.is_split else hidden

    def softmax_on(self, backend: Backend, limits: BatchLimits) -> Softmax:
        """The second half, for many positions."""
        if self._is_just_linear:
            linear: Any = self._module
            return backend.softmax(linear.weight, linear.bias, limits)
        return BlockSoftmax([lambda x: self.logits(x).float() * BITS_PER_NAT], self.vocabulary, limits)

    def hidden(self, inputs: Mapping[str, Any]) -> Tensor:
        """What the head would be given: [row, column, feature]."""

        def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            raise _HeadReached(arguments[0])

        try:
            with self._module.register_forward_pre_hook(stop):
                return logits_of(call_model(self._model, inputs))
        except _HeadReached as reached:
            return reached.args[0]

    def hidden_and_states(self, inputs: Mapping[str, Any]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """As `hidden`, and each layer's states, if the model gives them."""
        seen = []

        def narrow(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            seen.append(arguments[0])
            return arguments[0][:, :1]

        asked = {"output_hidden_states": True} if takes(self._model, "output_hidden_states") else {}
        with self._module.register_forward_pre_hook(narrow), usual_states(self._model) as in_order:
            output = call_model(self._model, {**inputs, **asked})
        return seen[0] if seen else logits_of(output), in_order(getattr(output, "hidden_states", None) or ())

    def is_exact(self, inputs: Mapping[str, Any]) -> bool:
        """Whether the two halves give the whole model's probabilities."""
        expected = logits_of(call_model(self._model, inputs)).flatten(0, 1).float().log_softmax(-1)
        hidden = self.hidden(inputs).flatten(0, 1)
        found = self.logits(hidden).float().log_softmax(-1)
        tolerance = 1e-3 if self._model.dtype.itemsize >= 4 else 0.5
        return found.shape == expected.shape and bool((found - expected).std() <= tolerance * expected.std())

    def _is_linear(self, features: int) -> bool:
        """Whether the model's logits are just its head's output, even when they are large."""
        if type(self._module) is not nn.Linear:
            return False
        weight = self._module.weight
        probe = torch.full((1, features), 16, dtype=weight.dtype, device=weight.device)
        return torch.equal(self._logits_by_model(probe).float(), self._module(probe[None])[0].float())

    def _logits_by_model(self, hidden: Tensor) -> Tensor:
        """The model reads a minimal input, and its head is handed `hidden` in place of those states."""
        with self._module.register_forward_pre_hook(lambda *_: hidden[None]):
            return logits_of(call_model(self._model, self._any_inputs))[0]
