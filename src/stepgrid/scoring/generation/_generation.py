"""Batched generation, in which each row stops on its own, and gives just what it would give alone.

Prompts go to stepgrid's own loop where that is confirmed, and otherwise to transformers' loop, here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring._calling import embedding_shape, output_embeddings
from stepgrid.scoring._confirming import is_only_rounding, ordinary_ids, require_finite, require_known_ids
from stepgrid.scoring._torch_state import seed_default_generator
from stepgrid.scoring.generation._decoder import decode
from stepgrid.scoring.generation._own_decoding import ONE_SEQUENCE, longest_own_row, options_see_padding
from stepgrid.scoring.generation._rows import Answer, DecodingOptions
from stepgrid.scoring.generation._sampling import Sampler, random_numbers
from stepgrid.scoring.likelihood import Scorer
from stepgrid.scoring.plan import Request


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    pad_id: int
    finished: Callable[[list[int]], bool]  # It is given a row's new tokens.
    options: Mapping[str, Any]  # Further arguments of transformers' `generate`.
    seed: int | None
    may_finish: Callable[[int], bool] = lambda _: True  # See `DecodingOptions`.


def generate(scorer: Scorer, prompts: Sequence[Sequence[int]], decoding: Decoding) -> list[list[int]]:
    """The tokens that follow each prompt."""
    model = scorer.model
    if not hasattr(model, "generate"):
        raise RunError(
            f"{type(model).__name__} has no `generate` method. Have it inherit from GenerationMixin."
        )
    for prompt in prompts:
        require_known_ids(min(prompt), max(prompt), embedding_shape(model)[0])
    options = _options_of(model, decoding)
    devices = [model.device] if model.device.type == "cuda" else []
    with torch.random.fork_rng(devices):
        room = longest_own_row(scorer, options, decoding.options) - decoding.max_new_tokens
        fitting = {number: prompt for number, prompt in enumerate(prompts) if len(prompt) <= room}
        work = partial(decode, scorer, fitting, options)
        answers = scorer.guarded(work, partial(_check_answers, scorer, fitting))
        outputs = {number: answer.tokens for number, answer in answers.items()}
        if others := [number for number in range(len(prompts)) if number not in fitting]:
            unguarded = scorer.on(scorer.backend.unguarded)
            outputs |= _with_transformers(unguarded, prompts, others, decoding, options)
    return [outputs[number] for number in range(len(prompts))]


def _options_of(model: Any, decoding: Decoding) -> DecodingOptions:
    gen_kwargs = model.generation_config.to_diff_dict() | dict(decoding.options)
    ends = _end_tokens(model, decoding)
    return DecodingOptions(
        decoding.max_new_tokens,
        is_finished=lambda row: row[-1] in ends or decoding.finished(row),
        may_finish=lambda word: word in ends or decoding.may_finish(word),
        sampler=Sampler.from_options(gen_kwargs) if gen_kwargs.get("do_sample") else None,
        seed=int(torch.randint(2**31, ())) if decoding.seed is None else decoding.seed,
    )


def _check_answers(
    scorer: Scorer, prompts: Mapping[int, Sequence[int]], answers: Mapping[int, Answer]
) -> None:
    """The longest answer has been through the most steps, and the last to end through the smallest."""
    if not answers:
        return
    longest = max(answers, key=lambda number: len(answers[number].tokens))
    sample = list({longest, next(iter(answers)), next(reversed(list(answers)))})
    plan = scorer.plan([Request(prompts[number], answers[number].tokens) for number in sample])
    found = np.concatenate([answers[number].logprobs for number in sample])
    scorer.require_as_reference(found, lambda other: other.score(plan).logprobs)


def _end_tokens(model: Any, decoding: Decoding) -> set[int]:
    return set(np.ravel(decoding.options.get("eos_token_id", model.generation_config.eos_token_id)).tolist())


def _with_transformers(
    scorer: Scorer,
    prompts: Sequence[Sequence[int]],
    numbers: Sequence[int],
    decoding: Decoding,
    options: DecodingOptions,
) -> dict[int, list[int]]:
    limits, model = scorer.batch_limits, scorer.model
    # A beam's end depends on its neighbours, and beams draw their random numbers for a whole batch.
    has_beams = _beams(model, decoding) > 1
    longest_padded = 0 if has_beams else _longest_padded_row(scorer, decoding)
    check = partial(_neighbour_changes_nothing, model, _pad_id(model, decoding), length=4)
    is_alone = has_beams or not (longest_padded or scorer.confirms("batches of prompts", check))
    waiting = sorted(numbers, key=lambda i: -len(prompts[i]))
    outputs: dict[int, list[int]] = {}
    with scorer.running(hot=output_embeddings(model)):
        while len(outputs) < len(numbers):
            start = len(outputs)
            length = len(prompts[waiting[start]])
            width = length + decoding.max_new_tokens
            size = 1 if is_alone else limits.count(width, limits.cached_tokens)
            batch = waiting[start : start + size]
            if width > longest_padded:
                batch = [number for number in batch if len(prompts[number]) == length]
            if has_beams:
                seed_default_generator(model.device, options.seed + batch[0])
            choose = _drawing(options, batch) if options.sampler and not has_beams else None
            with limits.halving_if_out_of_memory():
                rows = _generate_batch(scorer, [prompts[number] for number in batch], decoding, choose)
                outputs.update(zip(batch, rows, strict=True))
    return outputs


def _drawing(options: DecodingOptions, numbers: Sequence[int]) -> Callable[[Tensor, int], Tensor]:
    """From the logits of these prompts' nth new tokens, it draws the words that our own loop would."""
    drawn = np.empty((len(numbers), 0), dtype=np.float32)

    def choose(logits: Tensor, n: int) -> Tensor:
        nonlocal drawn
        assert options.sampler is not None
        if n >= drawn.shape[1]:  # A longer run of a prompt's numbers starts as a shorter one does.
            drawn = np.stack([random_numbers(options.seed, number, 2 * n + 64) for number in numbers])
        return options.sampler.draw(logits, torch.tensor(drawn[:, n], device=logits.device))

    return choose


def _longest_padded_row(scorer: Scorer, decoding: Decoding) -> float:
    """Up to what length prompts may be padded. Past it, only those of equal length share a batch."""
    model = scorer.model
    of_model = model.generation_config.to_diff_dict()
    if scorer.path == "plain" or options_see_padding(of_model, decoding.options):
        return 0
    check = partial(_neighbour_changes_nothing, model, _pad_id(model, decoding), length=11)
    if not scorer.confirms("padded prompts", check, given=decoding.pad_id):
        return 0
    # Past its window, a model may change its rotary embedding for the whole batch, or count the padding.
    return scorer.window


def _neighbour_changes_nothing(model: Any, pad_id: int, length: int) -> bool:
    """Whether a prompt of four tokens, beside one of this length, gets the logits that it gets alone."""
    ids = ordinary_ids(model, (11,)).tolist()
    short, neighbour = ids[5:9], ids[:length]

    def first_logits(*prompts: list[int]) -> Tensor:
        options = ONE_SEQUENCE | {"do_sample": False, "min_new_tokens": 0}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        written = model.generate(
            **_padded(model, prompts, pad_id), max_new_tokens=2, pad_token_id=pad_id, **options
        )
        return torch.stack(written.logits)[:, -1].log_softmax(-1)

    alone = first_logits(short)
    # The mistake may change the token that is chosen, so only the first step shows its size.
    mistaken = torch.cat([first_logits([short[0] + 1, *short[1:]])[:1], alone[1:]])
    return is_only_rounding(first_logits(neighbour, short), alone, mistaken, model.dtype, margin=100)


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


def _generate_batch(
    scorer: Scorer,
    prompts: Sequence[Sequence[int]],
    decoding: Decoding,
    choose: Callable[[Tensor, int], Tensor] | None,
) -> list[list[int]]:
    model = scorer.model
    start = 1 if model.config.is_encoder_decoder else max(map(len, prompts))
    # lm-eval allows a decoder as many more tokens as its prompt has, and its numbers depend on that.
    extra = model.config.is_encoder_decoder
    limits = [decoding.max_new_tokens + extra * (len(prompt) - 1) for prompt in prompts]
    limit = {} if "max_length" in decoding.options else {"max_new_tokens": max(limits)}
    # After one of the model's own end tokens, transformers fills a row with padding.
    ends = _end_tokens(model, decoding)
    lengths: dict[int, int] = {}

    def stop(sequences: Tensor, *_: Any, **__: Any) -> Tensor:
        scorer.cancellation.check()
        new = sequences[:, start:].tolist()
        if len(new) != len(prompts):  # These are beams, whose rows change places.
            return torch.tensor([decoding.finished(row) for row in new], device=sequences.device)
        for i, row in enumerate(new):
            is_full = limit and len(row) >= limits[i]
            if i not in lengths and (row[-1] in ends or decoding.finished(row) or is_full):
                lengths[i] = len(row)
        return torch.tensor([i in lengths for i in range(len(new))], device=sequences.device)

    def check_and_choose(sequences: Tensor, logits: Tensor) -> Tensor:
        require_finite(bool(logits.amax(1).isfinite().all()), model)
        if choose is None:
            return logits
        words = choose(logits, sequences.shape[1] - start)
        return torch.full_like(logits, -torch.inf).scatter_(1, words[:, None], 0)

    greedy = {"do_sample": False} if choose else {}  # It is left with only the word that was drawn.
    caching = {"use_cache": True} if hasattr(model.config.get_text_config(), "use_cache") else {}
    # transformers would give a static cache the length of the longest that this model has ever had.
    vars(model).pop("_previous_max_cache_length", None)
    sequences = model.generate(
        **_padded(model, prompts, _pad_id(model, decoding)),
        stopping_criteria=[stop],
        logits_processor=[check_and_choose],
        pad_token_id=_pad_id(model, decoding),
        **{**caching, **limit, **decoding.options, **ONE_SEQUENCE, **greedy},
    )
    return [row[: lengths.get(i)] for i, row in enumerate(sequences[:, start:].tolist())]
