"""Telling whether a model or a tokenizer in memory has been edited."""

from typing import Any

import torch
from torch import Tensor

_CHUNK = 2**20  # Elements.
_WHOLE_TYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}
_SAMPLE = "A sample, of 1 text."


def checksum(tensor: Tensor) -> Any:
    """Each element's bits count by its place, so a shuffle is noticed too. It is summed on the device."""
    bits = tensor.detach().reshape(-1).view(_WHOLE_TYPES[tensor.element_size()])
    places = torch.arange(1, 2 * min(len(bits), _CHUNK) + 1, 2, device=bits.device)
    sums = [(chunk * places[: len(chunk)]).sum() for chunk in bits.split(_CHUNK)]
    return tensor.dtype, tensor.shape, torch.stack(sums).tolist()


def state_of_model(model: Any) -> Any:
    """All that decides its numbers. Moving it to another device, or running it, changes none of this."""
    configs = [getattr(model, name, None) for name in ("config", "generation_config")]
    return (
        [config and config.to_json_string() for config in configs],
        {name: checksum(weight) for name, weight in model.state_dict().items()},
        [_state_of_module(module) for module in model.modules()],
    )


def state_of_tokenizer(tokenizer: Any) -> Any:
    """Choosing a token or a side for padding changes no score, and so none of this."""
    special = tokenizer.bos_token, tokenizer.eos_token, tokenizer.mask_token
    return tokenizer.get_vocab(), special, tokenizer.chat_template, tokenizer(_SAMPLE)["input_ids"]


def _state_of_module(module: Any) -> Any:
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    # transformers leaves hooks behind once it has been asked for hidden states.
    foreign = [hook for hook in hooks if not getattr(hook, "__module__", "").startswith("transformers.")]
    state = type(module).__qualname__, len(foreign), "forward" in vars(module)
    if hasattr(module, "rope_type") and module.rope_type != "default":  # It may rescale itself to each text.
        return state
    numbers = {
        name: repr(value)
        for name, value in vars(module).items()
        if isinstance(value, int | float) and not name.startswith("_") and name != "training"
    }
    return state, numbers, list(map(checksum, module.buffers(recurse=False)))
