"""Noticing that a user's measure has changed the shared model, before another task scores it."""

from typing import Any

_CHUNK = 2**20  # Elements.


class ModelGuard:
    def __init__(self) -> None:
        self._model: Any = None
        self._state: list[Any] = []

    def watch(self, model: Any) -> None:
        """Call this before the model is handed out. Only the first call for a model costs anything."""
        if model is not self._model:
            self._model, self._state = model, _state_of(model)

    @property
    def has_handed_out_model(self) -> bool:
        return self._model is not None

    def finish(self) -> bool:
        """Let go of the model, and say whether it is still as it was."""
        model, self._model = self._model, None
        if model is None:
            return True
        model.zero_grad()
        return _state_of(model) == self._state


def is_hooked(model: Any) -> bool:
    """Whether someone's own code runs within the model's forward pass."""
    return any(_foreign_hooks(module) or "forward" in vars(module) for module in model.modules())


def _state_of(model: Any) -> list[Any]:
    """All that changes a forward pass: each module's weights, buffers, plain attributes and hooks."""
    modules = [_state_of_module(module) for module in model.modules() if not rescales_itself(module)]
    return [modules, model.config.to_json_string(), model.config._attn_implementation]


def _state_of_module(module: Any) -> Any:
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    plain = {
        name: repr(v)
        for name, v in vars(module).items()
        if isinstance(v, int | float | str) and name[0] != "_"
    }
    return id(module), list(map(_checksum, tensors)), plain, "forward" in vars(module), _foreign_hooks(module)


def rescales_itself(module: Any) -> bool:
    """These kinds of rotary embedding rewrite their own buffers to suit each input."""
    return getattr(module, "rope_type", None) in ("dynamic", "longrope")


def _checksum(tensor: Any) -> Any:
    """Each element's bits count by its place, so a shuffle is noticed too. It is summed on the device."""
    import torch

    whole_types = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}
    bits = tensor.detach().reshape(-1).view(whole_types[tensor.element_size()])
    places = torch.arange(1, 2 * min(len(bits), _CHUNK) + 1, 2, device=bits.device)
    sums = [(chunk * places[: len(chunk)]).sum() for chunk in bits.split(_CHUNK)]
    return tensor.dtype, tensor.device, tensor.shape, torch.stack(sums).tolist()


def _foreign_hooks(module: Any) -> list[int]:
    """transformers leaves hooks of its own behind once it has been asked for hidden states."""
    hooks = module._forward_pre_hooks | module._forward_hooks
    return [
        key for key, hook in hooks.items() if not getattr(hook, "__module__", "").startswith("transformers.")
    ]
