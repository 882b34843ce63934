"""How many tokens a model can read at once, and what it does past that length."""

import re
from typing import Any

import torch
import transformers
from lm_eval.models.utils import resolve_max_length

from stepgrid._support import PROCESS_SETTINGS_LOCK, logger, quiet, reason

# Hard limits that lm-eval does not look for.
_OTHER_NAMES = (
    "max_seq_len",
    "max_target_positions",
    "max_decoder_position_embeddings",
    "block_size",
    "n_context",
)
_POSITION_TABLE = re.compile(r"(^|\.)(position_embeddings|embed_positions)$")


def stated_max_length(config: Any, tokenizer: Any = None) -> int | None:
    """The longest sequence that the model takes, or None if nothing says.

    It is lm-eval's figure, unless the model has fewer positions than that.
    """
    text_config = config.get_text_config()
    stated = resolve_max_length(config, default=0)
    if stated <= 0:  # Some configs say -1 for no limit.
        lengths = [getattr(text_config, name, None) for name in _OTHER_NAMES]
        lengths.append(resolve_max_length(None, tokenizer, default=0))
        return min((length for length in lengths if isinstance(length, int) and length > 0), default=None)
    return stated - _reserved_positions(text_config, stated)


def _reserved_positions(config: Any, positions: int) -> int:
    """RoBERTa and its kin number their tokens from just after the padding id, so 514 positions hold 512."""
    if getattr(config, "rope_parameters", None) or not isinstance(getattr(config, "pad_token_id", None), int):
        return 0
    try:
        with PROCESS_SETTINGS_LOCK, quiet(), torch.device("meta"):
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        for name, module in model.named_modules():
            is_table = _POSITION_TABLE.search(name) and len(getattr(module, "weight", ())) == positions
            if is_table and getattr(module, "padding_idx", None) is not None:
                return module.padding_idx + 1 + hasattr(config, "ngram")  # ProphetNet looks one ahead.
    except Exception as error:  # Not every model can be built from its config alone.
        logger.debug("No positions are taken to be reserved in %s. %s", config.model_type, reason(error))
    return 0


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
