"""Noticing that a user's measure has changed the shared model, before another task scores it."""

from typing import Any


class ModelGuard:
    def __init__(self) -> None:
        self._model: Any = None
        self._state: list[Any] = []

    def watch(self, model: Any) -> None:
        """Call this before the model is handed out. Only the first call for a model costs anything."""
        if model is not self._model:
            self._model, self._state = model, _state_of(model)

    def finish(self) -> bool:
        """Let go of the model, and say whether it is still as it was."""
        model, self._model = self._model, None
        if model is None:
            return True
        model.zero_grad()
        return _state_of(model) == self._state


def _state_of(model: Any) -> list[Any]:
    """A checksum of each weight, and whatever else changes a forward pass: modules, modes and hooks."""
    import torch

    whole_types = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    checksums = [
        (weight.dtype, weight.device, int(weight.detach().view(whole_types[weight.element_size()]).sum()))
        for weight in model.parameters()
    ]
    modules = [
        (id(module), module.training, "forward" in vars(module), _foreign_hooks(module))
        for module in model.modules()
    ]
    return [checksums, modules, model.config.to_json_string(), model.config._attn_implementation]


def _foreign_hooks(module: Any) -> list[int]:
    """transformers leaves hooks of its own behind once it has been asked for hidden states."""
    hooks = module._forward_pre_hooks | module._forward_hooks
    return [
        key for key, hook in hooks.items() if not getattr(hook, "__module__", "").startswith("transformers.")
    ]
