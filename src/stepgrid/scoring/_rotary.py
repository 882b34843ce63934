"""Rotary embeddings whose frequencies depend on the length of the longest row in a batch."""

import math
from collections.abc import Mapping
from typing import Any


def rescaled_past(config: Any) -> float:
    """The length past which a row must be read alone, and whole, to get its own frequencies."""
    lengths = [stretched_past(config)]
    for rope in _ropes_of(config):
        if rope.get("rope_type") == "longrope":
            lengths.append(rope.get("original_max_position_embeddings", math.inf))
    return min(lengths)


def stretched_past(config: Any) -> float:
    """The length past which every further token changes the frequencies again."""
    is_dynamic = any("dynamic" in str(rope.get("rope_type")) for rope in _ropes_of(config))
    return config.get_text_config().max_position_embeddings if is_dynamic else math.inf


def _ropes_of(config: Any) -> list[Mapping[str, Any]]:
    """Each type of layer may have parameters of its own."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [parameters, *(own for own in parameters.values() if isinstance(own, Mapping))]
