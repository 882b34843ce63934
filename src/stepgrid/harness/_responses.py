"""Answer an lm-eval task's requests with our scorer, in the forms that lm-eval's models give."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from lm_eval.models.utils import normalize_gen_kwargs

from stepgrid.errors import RunError
from stepgrid.measures import LoadedCheckpoint
from stepgrid.scoring import Bools


def respond(
    checkpoint: LoadedCheckpoint, kind: str, requests: Sequence[Any], seed: int
) -> tuple[list[Any], Bools]:
    """A response for each request of one kind, and whether its context was cut."""
    if kind == "loglikelihood":
        scores = checkpoint.score(requests)
        return list(
            zip(scores.loglikelihoods.tolist(), scores.is_greedy.tolist(), strict=True)
        ), scores.is_truncated
    if kind == "loglikelihood_rolling":
        scores = checkpoint.score_documents(text for (text,) in requests)
        return scores.loglikelihoods.tolist(), scores.is_truncated
    if kind == "generate_until":
        return _generate(checkpoint, requests, seed)
    raise RunError(f"lm-eval's requests of the type {kind!r} are not supported.")


def _generate(checkpoint: LoadedCheckpoint, requests: Sequence[Any], seed: int) -> tuple[list[str], Bools]:
    """Requests that have the same options are generated together."""
    by_options = defaultdict(list)
    for number, (_, options) in enumerate(requests):
        by_options[json.dumps(options, sort_keys=True, default=str)].append(number)
    texts, is_truncated = np.empty(len(requests), dtype=object), np.zeros(len(requests), dtype=bool)
    for numbers in by_options.values():
        prompts = [requests[number][0] for number in numbers]
        options = {"seed": seed, **generation_options(requests[numbers[0]][1])}
        written = checkpoint.generate(prompts, **options)
        texts[numbers], is_truncated[numbers] = np.array(written.texts, dtype=object), written.is_truncated
    return texts.tolist(), is_truncated


def generation_options(gen_kwargs: Any) -> dict[str, Any]:
    options = dict(normalize_gen_kwargs(gen_kwargs))
    options["max_new_tokens"] = options.pop("max_gen_toks")
    if not options["do_sample"]:
        options.pop("temperature", None)
    return options
