"""Whether stepgrid's own loop of generation may stand in for that of transformers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stepgrid.scoring._confirming import is_only_rounding
from stepgrid.scoring._decoder import Rules, decode
from stepgrid.scoring._generation_options import ONE_SEQUENCE, only_choose_tokens
from stepgrid.scoring._kv_cache import PROMPT, KVCache, Step
from stepgrid.scoring._packing import PackingLimits
from stepgrid.scoring._scorer import Scorer, ordinary_ids, with_other_start
from stepgrid.scoring._torch_state import seed_default_generator

_PROBE_LENGTH, _PROBE_NEW_TOKENS = 8, 4


def longest_own_row(scorer: Scorer, rules: Rules, options: Mapping[str, Any]) -> int:
    """Up to what length, with the new tokens, a prompt may take that loop. `options` are the task's."""
    model, limits = scorer.model, scorer.limits
    is_plain_attention = (
        isinstance(limits, PackingLimits)
        and limits.branches
        and limits.window >= _PROBE_LENGTH + _PROBE_NEW_TOKENS
        and not getattr(
            model.config.get_text_config(), "attn_temperature_tuning", False
        )  # It counts columns.
    )
    if not (is_plain_attention and scorer.head.is_split and rules.max_new_tokens > 0):
        return 0
    if (
        model.dtype.itemsize < 4
    ):  # In half precision, the two loops round far enough apart to change the text.
        return 0
    if not only_choose_tokens(model.generation_config.to_diff_dict(), options):
        return 0

    def check() -> bool:
        return _cache_is_exact(scorer) and _writes_the_same(scorer, rules, options)

    assert isinstance(limits, PackingLimits)
    shortcut = "own decoding", rules.sampler, model.generation_config.to_json_string()
    return limits.window if scorer.confirmations.holds(model, shortcut, check) else 0


def _cache_is_exact(scorer: Scorer) -> bool:
    """Two sequences with a common start are read a piece at a time, and compared with plain passes."""
    ids = ordinary_ids(scorer.model, (2, _PROBE_LENGTH))
    ids[1, :3] = ids[0, :3]
    cache = KVCache(scorer, 2, _PROBE_LENGTH)

    def piece(slot: int, start: int, stop: int) -> Step:
        return Step(slot, ids[slot, start:stop].tolist(), range(start, stop), [PROMPT] * (stop - start))

    cache.fill([piece(0, 0, 5)])
    cache.copy(0, 1, 3)
    cache.fill([piece(1, 3, 6)])
    found = cache.read([piece(0, 5, _PROBE_LENGTH), piece(1, 6, _PROBE_LENGTH)])
    plain = (scorer.head.hidden(scorer.arguments({"input_ids": own})) for own in (ids, with_other_start(ids)))
    expected, mistaken = (torch.cat([states[0, 5:], states[1, 6:]]) for states in plain)
    return is_only_rounding(found, expected, mistaken, scorer.model.dtype, margin=100)


def _writes_the_same(scorer: Scorer, rules: Rules, options: Mapping[str, Any]) -> bool:
    """The same tokens as transformers' loop, and from the same distribution if they are sampled."""
    model, prompt = scorer.model, ordinary_ids(scorer.model, (1, _PROBE_LENGTH))
    inputs = scorer.arguments({"input_ids": prompt, "attention_mask": np.ones_like(prompt)})
    reported = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    seed_default_generator(model.device, 0)
    theirs = model.generate(
        **inputs, **{**options, **ONE_SEQUENCE, **reported}, max_new_tokens=_PROBE_NEW_TOKENS
    )
    expected = theirs.sequences[0, _PROBE_LENGTH:].tolist()
    ours = replace(rules, max_new_tokens=len(expected), is_finished=lambda _: False, seed=0)
    if decode(scorer, {0: prompt[0].tolist()}, ours)[0] != expected:
        return False
    if rules.sampler is None:
        return torch.equal(theirs.scores[0], theirs.logits[0])
    probabilities, words = rules.sampler.probabilities(theirs.logits[0])
    spread = torch.zeros_like(theirs.scores[0]).scatter(1, words, probabilities)
    return torch.allclose(spread, theirs.scores[0].softmax(-1), rtol=1e-4, atol=1e-9)
