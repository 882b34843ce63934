"""Answer an lm-eval task's requests with our scorer, in the forms that lm-eval's models give."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text

from stepgrid.measures._loaded_checkpoint import Subject
from stepgrid.scoring import Decoding, generate

Responses = tuple[list[Any], set[int]]  # one for each request, and the requests that were truncated


def loglikelihood(subject: Subject, key: Hashable, requests: Sequence[Any]) -> Responses:
    scores, _, truncated = subject.score(key, lambda encoder: encoder.pairs(requests))
    return list(zip(scores.totals.tolist(), scores.greedy.tolist(), strict=True)), truncated


def loglikelihood_rolling(subject: Subject, key: Hashable, requests: Sequence[Any]) -> Responses:
    scored = subject.score(key, lambda encoder: encoder.documents([text for (text,) in requests]))
    return scored.totals(len(requests)).tolist(), scored.truncated


def generate_until(subject: Subject, key: Hashable, requests: Sequence[Any]) -> Responses:
    subject.require_kind("Generation", "causal", "seq2seq")
    alike = defaultdict(list)
    for number, (_, options) in enumerate(requests):
        alike[json.dumps(options, sort_keys=True, default=str)].append(number)
    texts: dict[int, str] = {}
    truncated = set()
    for name, numbers in alike.items():
        outputs, cut = _generate(subject, (key, name), [requests[i] for i in numbers])
        texts.update(zip(numbers, outputs, strict=True))
        truncated |= {numbers[i] for i in cut}
    return [texts[number] for number in range(len(requests))], truncated


def _generate(subject: Subject, key: Hashable, requests: Sequence[Any]) -> Responses:
    tokenizer = subject.tokenizer
    options = dict(normalize_gen_kwargs(requests[0][1]))
    new_tokens = options.pop("max_gen_toks")
    stops = [stop for stop in [*options.pop("until"), tokenizer.eos_token] if stop]
    if not options["do_sample"]:
        options.pop("temperature", None)
    # Every token holds at least a byte, so no stop string that has just ended began further back.
    reach = max((len(stop.encode()) for stop in stops), default=0) + 1

    def finished(tokens: list[int]) -> bool:
        tail = tokenizer.decode(tokens[-reach:])
        return any(stop in tail for stop in stops)

    texts = [text for text, _ in requests]
    prompts, _, truncated = subject.once(key, lambda: subject.encoder.prompts(texts, new_tokens))
    padding = (tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id, 0)
    pad_id = next(token for token in padding if token is not None)
    seed = subject.options.harness.torch_random_seed
    outputs = generate(subject.scorer, prompts, Decoding(new_tokens, pad_id, finished, options, seed))
    decoded = (tokenizer.decode(tokens, skip_special_tokens=True) for tokens in outputs)
    return [postprocess_generated_text(text, stops, None) for text in decoded], truncated
