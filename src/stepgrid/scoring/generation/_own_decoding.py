"""Whether stepgrid's own loop of generation may stand in for that of transformers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._confirming import is_only_rounding, ordinary_ids, with_other_start
from stepgrid.scoring.generation._kv_cache import KVCache
from stepgrid.scoring.generation._rows import DecodingOptions
from stepgrid.scoring.likelihood import Scorer

_PROBE_LENGTH, _PROBE_NEW_TOKENS = 8, 4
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


def longest_own_row(scorer: Scorer, options: DecodingOptions, gen_kwargs: Mapping[str, Any]) -> float:
    """Up to what length, with the new tokens, a prompt may take that loop. `gen_kwargs` are the task's."""
    model = scorer.model
    if scorer.path != "packed" or not scorer.head.is_split:
        return 0
    counts_columns = getattr(model.config.get_text_config(), "attn_temperature_tuning", False)
    if counts_columns or scorer.window < _PROBE_LENGTH + _PROBE_NEW_TOKENS or options.max_new_tokens < 1:
        return 0
    if not only_choose_tokens(model.generation_config.to_diff_dict(), gen_kwargs):
        return 0
    if not scorer.confirms("stepgrid's own cache", partial(_cache_is_exact, scorer)):
        return 0
    check = partial(_transformers_only_chooses, scorer, options, gen_kwargs)
    is_exact = scorer.confirms("stepgrid's own loop of generation", check, given=repr(gen_kwargs))
    return scorer.window if is_exact else 0


def _cache_is_exact(scorer: Scorer) -> bool:
    """Two sequences with a common start are read a piece at a time, and compared with plain passes."""
    ids = ordinary_ids(scorer.model, (2, _PROBE_LENGTH))
    ids[1, :3] = ids[0, :3]
    cache = KVCache(scorer, 2, _PROBE_LENGTH)
    cache.fill({0: ids[0, :5].tolist()})
    cache.copy(0, 1, 3)
    cache.fill({1: ids[1, 3:6].tolist()})
    slots, positions = np.nonzero(np.arange(_PROBE_LENGTH) >= cache.lengths[:, None])
    shape, inputs = cache.lay_out(slots, ids[slots, positions], positions, np.zeros_like(slots))
    found = cache.read(shape, to_device(inputs, scorer.model.device))[: len(slots)]

    plain = scorer.hidden(input_ids=ids), scorer.hidden(input_ids=with_other_start(ids))
    expected, mistaken = (torch.cat([states[0, 5:], states[1, 6:]]) for states in plain)
    return is_only_rounding(found, expected, mistaken, scorer.model.dtype, margin=100)


def _transformers_only_chooses(
    scorer: Scorer, options: DecodingOptions, gen_kwargs: Mapping[str, Any]
) -> bool:
    """Whether its loop has the logits of a plain pass, and does no more with them than ours would."""
    model, prompt = scorer.model, ordinary_ids(scorer.model, (1, _PROBE_LENGTH))
    inputs = scorer.arguments({"input_ids": prompt, "attention_mask": np.ones_like(prompt)})
    reported = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    theirs = model.generate(
        **inputs, **{**gen_kwargs, **ONE_SEQUENCE, **reported}, max_new_tokens=_PROBE_NEW_TOKENS
    )
    logits, scores = torch.cat(theirs.logits), torch.cat(theirs.scores)

    ids = theirs.sequences[:, :-1].cpu().numpy()
    plain = scorer.hidden(input_ids=ids), scorer.hidden(input_ids=with_other_start(ids))
    expected, mistaken = (scorer.head.logits(states[0, _PROBE_LENGTH - 1 :]) for states in plain)
    if not is_only_rounding(logits, expected, mistaken, model.dtype, margin=10):
        return False
    if options.sampler is None:
        return torch.equal(scores, logits)
    return torch.allclose(options.sampler.probabilities(logits), scores.softmax(-1), rtol=1e-4, atol=1e-9)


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
