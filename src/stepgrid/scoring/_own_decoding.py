"""Whether stepgrid's own loop of generation may stand in for that of transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from stepgrid.scoring._confirming import is_only_rounding, ordinary_ids, with_other_start
from stepgrid.scoring._generation_options import ONE_SEQUENCE, only_choose_tokens
from stepgrid.scoring._kv_cache import KVCache
from stepgrid.scoring._packing import PackingLimits
from stepgrid.scoring._rows import Rules
from stepgrid.scoring._scorer import Scorer
from stepgrid.scoring._transfer import to_device

_PROBE_LENGTH, _PROBE_NEW_TOKENS = 8, 4


def longest_own_row(scorer: Scorer, rules: Rules, options: Mapping[str, Any]) -> int:
    """Up to what length, with the new tokens, a prompt may take that loop. `options` are the task's."""
    model, limits = scorer.model, scorer.limits
    if not (isinstance(limits, PackingLimits) and limits.branches and scorer.head.is_split):
        return 0
    counts_columns = getattr(model.config.get_text_config(), "attn_temperature_tuning", False)
    if counts_columns or limits.window < _PROBE_LENGTH + _PROBE_NEW_TOKENS or rules.max_new_tokens < 1:
        return 0
    if not only_choose_tokens(model.generation_config.to_diff_dict(), options):
        return 0

    is_exact = scorer.confirms("stepgrid's own cache", lambda: _cache_is_exact(scorer)) and scorer.confirms(
        "stepgrid's own loop of generation",
        lambda: _transformers_only_chooses(scorer, rules, options),
        given=repr(options),
    )
    return limits.window if is_exact else 0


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

    plain = (scorer.head.hidden(scorer.arguments({"input_ids": own})) for own in (ids, with_other_start(ids)))
    expected, mistaken = (torch.cat([states[0, 5:], states[1, 6:]]) for states in plain)
    return is_only_rounding(found, expected, mistaken, scorer.model.dtype, margin=100)


def _transformers_only_chooses(scorer: Scorer, rules: Rules, options: Mapping[str, Any]) -> bool:
    """Whether its loop has the logits of a plain pass, and does no more with them than ours would."""
    model, prompt = scorer.model, ordinary_ids(scorer.model, (1, _PROBE_LENGTH))
    inputs = scorer.arguments({"input_ids": prompt, "attention_mask": np.ones_like(prompt)})
    reported = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    theirs = model.generate(
        **inputs, **{**options, **ONE_SEQUENCE, **reported}, max_new_tokens=_PROBE_NEW_TOKENS
    )
    logits, scores = torch.cat(theirs.logits), torch.cat(theirs.scores)

    ids = theirs.sequences[:, :-1].cpu().numpy()
    plain = (scorer.head.hidden(scorer.arguments({"input_ids": own})) for own in (ids, with_other_start(ids)))
    expected, mistaken = (scorer.head.logits(states[0, _PROBE_LENGTH - 1 :]) for states in plain)
    if not is_only_rounding(logits, expected, mistaken, model.dtype, margin=10):
        return False
    if rules.sampler is None:
        return torch.equal(scores, logits)
    return torch.allclose(rules.sampler.probabilities(logits), scores.softmax(-1), rtol=1e-4, atol=1e-9)
