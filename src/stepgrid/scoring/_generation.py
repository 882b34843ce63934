"""Batched generation, in which each row stops on its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._packing import Geometry
from stepgrid.scoring._scorer import Scorer, require_finite

_PREFILL = 128  # tokens of each prompt at a time


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    pad_id: int
    finished: Callable[[list[int]], bool]  # given a row's new tokens
    options: Mapping[str, Any]  # further arguments of transformers' `generate`
    seed: int | None


def generate(scorer: Scorer, prompts: Sequence[Sequence[int]], decoding: Decoding) -> list[list[int]]:
    """The tokens that follow each prompt."""
    budget, model = scorer.budget, scorer.model
    # A sample or a beam search would depend on its neighbours in a batch, and so on the batch size.
    alone = decoding.options.get("do_sample") or _beams(model, decoding) > 1
    waiting = sorted(range(len(prompts)), key=lambda i: -len(prompts[i]))
    outputs: dict[int, list[int]] = {}

    def next_batch(start: int) -> dict[int, list[int]]:
        width = len(prompts[waiting[start]]) + decoding.max_new_tokens
        batch = waiting[start : start + (1 if alone else budget.count(width, budget.cached_tokens))]
        if decoding.seed is not None and decoding.options.get("do_sample"):
            torch.manual_seed(decoding.seed + batch[0])
        rows = _generate_batch(scorer, [prompts[i] for i in batch], decoding)
        return dict(zip(batch, rows, strict=True))

    devices = [model.device] if model.device.type == "cuda" else []
    with fast_inference(model, hot=model.get_output_embeddings()), torch.random.fork_rng(devices):
        while len(outputs) < len(prompts):
            outputs |= budget.attempt(partial(next_batch, len(outputs)))
    return [outputs[i] for i in range(len(prompts))]


def _beams(model: Any, decoding: Decoding) -> int:
    return decoding.options.get("num_beams") or model.generation_config.num_beams or 1


def _caching(scorer: Scorer, decoding: Decoding) -> dict[str, Any]:
    """For plain attention: a cache that is not copied at every token, filled a piece at a time."""
    geometry, model = scorer.geometry, scorer.model
    plain = isinstance(geometry, Geometry) and geometry.branches and geometry.window == geometry.max_width
    if not (plain and model._can_compile_fullgraph and set(decoding.options) == {"do_sample"}):
        return {}
    if _beams(model, decoding) > 1 or model.generation_config.cache_implementation:
        return {}
    return {"cache_implementation": "static", "disable_compile": True, "prefill_chunk_size": _PREFILL}


def _generate_batch(scorer: Scorer, prompts: Sequence[Sequence[int]], decoding: Decoding) -> list[list[int]]:
    model = scorer.model
    width = max(map(len, prompts))
    ids = [[decoding.pad_id] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    start = 1 if model.config.is_encoder_decoder else width
    # lm-eval allows a decoder as many more tokens as its prompt has, and its numbers depend on that.
    extra = model.config.is_encoder_decoder
    limits = [decoding.max_new_tokens + extra * (len(prompt) - 1) for prompt in prompts]
    lengths: dict[int, int] = {}

    def stop(sequences: Tensor, *_: Any, **__: Any) -> Tensor:
        scorer.cancellation.check()
        new = sequences[:, start:].tolist()
        if len(new) != len(prompts):  # beams, whose rows change places
            return torch.tensor([decoding.finished(row) for row in new], device=sequences.device)
        for i, row in enumerate(new):
            if i not in lengths and (decoding.finished(row) or (limit and len(row) >= limits[i])):
                lengths[i] = len(row)
        return torch.tensor([i in lengths for i in range(len(new))], device=sequences.device)

    def check(_: Tensor, logits: Tensor) -> Tensor:
        require_finite(bool(logits.amax(1).isfinite().all()), model)
        return logits

    limit = {} if "max_length" in decoding.options else {"max_new_tokens": max(limits)}
    sequences = model.generate(
        input_ids=torch.tensor(ids, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        stopping_criteria=[stop],
        logits_processor=[check],
        pad_token_id=decoding.pad_id,
        **{"use_cache": True, **limit, **_caching(scorer, decoding), **decoding.options},
    )
    return [row[: lengths.get(i)] for i, row in enumerate(sequences[:, start:].tolist())]
