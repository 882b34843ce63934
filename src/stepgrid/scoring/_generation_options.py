"""Which options of transformers' `generate` rule out padding the prompts, or stepgrid's own loop."""

from collections.abc import Mapping
from typing import Any

SAMPLING_METHOD = "one random number a token"  # It decides sampled text, so it is in those tasks' keys.

# Anything else may read the prompt or count its length, as `min_length` and `repetition_penalty` do.
_BLIND_TO_PADDING = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "suppress_tokens"),
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p"),
    *("num_beams", "early_stopping", "length_penalty", "max_new_tokens", "min_new_tokens"),
    *("use_cache", "cache_implementation", "output_attentions", "output_hidden_states"),
    *("transformers_version", "_from_model_config"),
}

# Whatever a model's config says, each prompt gets one row of ids. Stop strings are `Decoding.finished`'s job.
ONE_SEQUENCE = {"num_return_sequences": 1, "return_dict_in_generate": False, "stop_strings": None}
_KNOWN_TO_OWN_LOOP = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "do_sample", "temperature", "top_k", "top_p", "min_p"),
    *("use_cache", "transformers_version", "_from_model_config", *ONE_SEQUENCE),
}


def only_choose_tokens(of_model: Mapping[str, Any], of_task: Mapping[str, Any]) -> bool:
    """Whether they ask for no more than plain greedy decoding or sampling."""
    limits = "max_length", "max_new_tokens"
    options = {name: value for name, value in of_model.items() if name not in limits} | dict(of_task)
    if options.pop("cache_implementation", None) not in (None, "dynamic", "static"):
        return False
    return all(name in _KNOWN_TO_OWN_LOOP or _has_no_effect(name, value) for name, value in options.items())


def options_see_padding(of_model: Mapping[str, Any], of_task: Mapping[str, Any]) -> bool:
    """`of_model` is its generation config. The task's number of new tokens replaces its `max_length`."""
    options = {name: value for name, value in of_model.items() if name != "max_length"} | dict(of_task)
    return any(
        name not in _BLIND_TO_PADDING and not _has_no_effect(name, value) for name, value in options.items()
    )


def _has_no_effect(name: str, value: Any) -> bool:
    if name.endswith("_token_id"):
        return value is None
    return value == 1 if name.endswith(("repetition_penalty", "num_beams")) else not value
