"""transformers' dynamic RoPE keeps the frequencies of the longest text so far, and uses them on others."""

from typing import Any


def without_memory_of_lengths(model: Any) -> Any:
    """Each forward pass then starts from the frequencies that a model has when it is loaded."""
    for module in model.modules():
        if hasattr(module, "original_max_seq_len") and _dynamic_prefixes(module):
            module.register_forward_pre_hook(_start_afresh)
    return model


def _start_afresh(rotary: Any, _: Any) -> None:
    for prefix in _dynamic_prefixes(rotary):
        device = getattr(rotary, f"{prefix}inv_freq").device
        setattr(rotary, f"{prefix}inv_freq", getattr(rotary, f"{prefix}original_inv_freq").to(device))
        setattr(rotary, f"{prefix}max_seq_len_cached", rotary.original_max_seq_len)


def _dynamic_prefixes(module: Any) -> list[str]:
    """Where each type of layer has frequencies of its own, their names start with that type."""
    kinds = getattr(module, "rope_type", None)
    if isinstance(kinds, dict):
        return [f"{layer}_" for layer, kind in kinds.items() if "dynamic" in kind]
    return [""] if "dynamic" in str(kinds) else []
