"""Batched generation, in which each row stops on its own, and gives just what it would give alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring._calling import embedding_shape, output_embeddings
from stepgrid.scoring._confirming import is_only_rounding
from stepgrid.scoring._generation_options import options_see_padding
from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._packing import Geometry
from stepgrid.scoring._scorer import Scorer, ordinary_ids, require_finite, require_known_ids

_PREFILL = 128  # Tokens of each prompt at a time.
# Whatever a model's config says, each prompt gets one row of ids. Stop strings are `Decoding.finished`'s job.
_ONE_SEQUENCE = {"num_return_sequences": 1, "return_dict_in_generate": False, "stop_strings": None}


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    pad_id: int
    finished: Callable[[list[int]], bool]  # It is given a row's new tokens.
    options: Mapping[str, Any]  # Further arguments of transformers' `generate`.
    seed: int | None


def generate(scorer: Scorer, prompts: Sequence[Sequence[int]], decoding: Decoding) -> list[list[int]]:
    """The tokens that follow each prompt."""
    budget, model = scorer.budget, scorer.model
    if not hasattr(model, "generate"):
        raise RunError(
            f"{type(model).__name__} has no `generate` method. Have it inherit from GenerationMixin."
        )
    for prompt in prompts:
        require_known_ids(min(prompt), max(prompt), embedding_shape(model)[0])
    # A sample or a beam search would depend on its neighbours in a batch, and so on the batch size.
    is_alone = decoding.options.get("do_sample") or _beams(model, decoding) > 1
    longest_padded = 0 if is_alone else _longest_padded_row(scorer, decoding)
    waiting = sorted(range(len(prompts)), key=lambda i: -len(prompts[i]))
    outputs: dict[int, list[int]] = {}

    def next_batch(start: int) -> dict[int, list[int]]:
        length = len(prompts[waiting[start]])
        width = length + decoding.max_new_tokens
        batch = waiting[start : start + (1 if is_alone else budget.count(width, budget.cached_tokens))]
        if width > longest_padded:
            batch = list(takewhile(lambda i: len(prompts[i]) == length, batch))
        if decoding.seed is not None and decoding.options.get("do_sample"):
            torch.manual_seed(decoding.seed + batch[0])
        rows = _generate_batch(scorer, [prompts[i] for i in batch], decoding)
        return dict(zip(batch, rows, strict=True))

    devices = [model.device] if model.device.type == "cuda" else []
    with fast_inference(model, hot=output_embeddings(model)), torch.random.fork_rng(devices):
        while len(outputs) < len(prompts):
            outputs |= budget.attempt(partial(next_batch, len(outputs)))
    return [outputs[i] for i in range(len(prompts))]


def _longest_padded_row(scorer: Scorer, decoding: Decoding) -> float:
    """Up to what length prompts may be padded. Past it, only those of equal length share a batch."""
    model = scorer.model
    if scorer.path == "plain" or options_see_padding(
        model.generation_config.to_diff_dict(), decoding.options
    ):
        return 0
    check = partial(_padding_is_exact, model, _pad_id(model, decoding))
    if not scorer.confirmations.holds(model, ("generation", decoding.pad_id), check):
        return 0
    # Past its window, a model may change its rotary embedding for the whole batch, or count the padding.
    return scorer.geometry.window if isinstance(scorer.geometry, Geometry) else np.inf


def _padding_is_exact(model: Any, pad_id: int, **caching: Any) -> bool:
    """Whether a short prompt beside a long one gets the logits that it gets alone, with the default cache."""
    long = ordinary_ids(model, (11,)).tolist()
    short = long[5:9]

    def first_logits(*prompts: list[int], **options: Any) -> Tensor:
        options |= _ONE_SEQUENCE | {"do_sample": False, "min_new_tokens": 0}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        written = model.generate(
            **_padded(model, prompts, pad_id), max_new_tokens=2, pad_token_id=pad_id, **options
        )
        return torch.stack(written.logits)[:, 0].log_softmax(-1)

    alone = first_logits(short)
    # The mistake may change the token that is chosen, so only the first step shows its size.
    mistaken = torch.cat([first_logits([short[0] + 1, *short[1:]])[:1], alone[1:]])
    return is_only_rounding(first_logits(short, long, **caching), alone, mistaken, model.dtype, margin=100)


def _pad_id(model: Any, decoding: Decoding) -> int:
    """A padding token is often added to a tokenizer and not to its model."""
    return decoding.pad_id if decoding.pad_id < embedding_shape(model)[0] else 0


def _padded(model: Any, prompts: Sequence[Sequence[int]], pad_id: int) -> dict[str, Tensor]:
    """A decoder's prompts must all end where it starts to write. An encoder's must keep their positions."""
    width = max(map(len, prompts))
    ids, mask = np.full((len(prompts), width), pad_id), np.zeros((len(prompts), width), dtype=int)
    for row, prompt in enumerate(prompts):
        columns = slice(len(prompt)) if model.config.is_encoder_decoder else slice(width - len(prompt), None)
        ids[row, columns], mask[row, columns] = prompt, 1
    return {
        "input_ids": torch.tensor(ids, device=model.device),
        "attention_mask": torch.tensor(mask, device=model.device),
    }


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
    static = {"cache_implementation": "static", "disable_compile": True}
    check = partial(_padding_is_exact, model, _pad_id(model, decoding), **static, prefill_chunk_size=4)
    return (
        static | {"prefill_chunk_size": _PREFILL}
        if scorer.confirmations.holds(model, "static cache", check)
        else {}
    )


def _generate_batch(scorer: Scorer, prompts: Sequence[Sequence[int]], decoding: Decoding) -> list[list[int]]:
    model = scorer.model
    start = 1 if model.config.is_encoder_decoder else max(map(len, prompts))
    # lm-eval allows a decoder as many more tokens as its prompt has, and its numbers depend on that.
    extra = model.config.is_encoder_decoder
    limits = [decoding.max_new_tokens + extra * (len(prompt) - 1) for prompt in prompts]
    limit = {} if "max_length" in decoding.options else {"max_new_tokens": max(limits)}
    # After one of the model's own end tokens, transformers fills a row with padding.
    ends = set(np.ravel(decoding.options.get("eos_token_id", model.generation_config.eos_token_id)).tolist())
    lengths: dict[int, int] = {}

    def stop(sequences: Tensor, *_: Any, **__: Any) -> Tensor:
        scorer.cancellation.check()
        new = sequences[:, start:].tolist()
        if len(new) != len(prompts):  # These are beams, whose rows change places.
            return torch.tensor([decoding.finished(row) for row in new], device=sequences.device)
        for i, row in enumerate(new):
            if i not in lengths and (
                row[-1] in ends or decoding.finished(row) or (limit and len(row) >= limits[i])
            ):
                lengths[i] = len(row)
        return torch.tensor([i in lengths for i in range(len(new))], device=sequences.device)

    def check(_: Tensor, logits: Tensor) -> Tensor:
        require_finite(bool(logits.amax(1).isfinite().all()), model)
        return logits

    caching = {"use_cache": True} if hasattr(model.config.get_text_config(), "use_cache") else {}
    sequences = model.generate(
        **_padded(model, prompts, _pad_id(model, decoding)),
        stopping_criteria=[stop],
        logits_processor=[check],
        pad_token_id=_pad_id(model, decoding),
        **{**caching, **limit, **_caching(scorer, decoding), **decoding.options, **_ONE_SEQUENCE},
    )
    return [row[: lengths.get(i)] for i, row in enumerate(sequences[:, start:].tolist())]
