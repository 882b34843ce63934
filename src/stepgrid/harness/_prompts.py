"""An lm-eval task's requests: their text, and answering them with our scorer."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pandas as pd
from lm_eval.models.utils import normalize_gen_kwargs

from stepgrid.errors import RunError
from stepgrid.measures import AnswerKey, LoadedCheckpoint, item_text, readable
from stepgrid.scoring import Bools, Ints


def respond(
    checkpoint: LoadedCheckpoint, kind: str, requests: Sequence[Any], seed: int
) -> tuple[list[Any], Bools]:
    """A response for each request of one kind, and whether its context was cut."""
    if kind == "loglikelihood":
        scores = checkpoint.score(requests)
        pairs = zip(scores.loglikelihoods.tolist(), scores.is_greedy.tolist(), strict=True)
        return list(pairs), scores.is_truncated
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


def item_text_of(
    requests: Sequence[Any], offsets: Ints, doc_ids: Sequence[int], answer_key: AnswerKey | None
) -> pd.DataFrame:
    by_item = [requests[start:stop] for start, stop in pairwise(offsets.tolist())]
    if answer_key:  # Any further requests ask for the same choices again, with no context.
        counts = answer_key.real.sum(1).tolist()
        by_item = [asked[:count] for asked, count in zip(by_item, counts, strict=True)]
    prompts, choices = zip(*map(_prompt_and_choices, by_item), strict=True)
    docs = pd.DataFrame([asked[0].doc for asked in by_item], dtype=object)
    return item_text(doc_ids, prompts, choices, answer_key, docs)


def _prompt_and_choices(requests: Sequence[Any]) -> tuple[str, list[str]]:
    """Where the choices differ in their context, as in WinoGrande, the prompt is what they share."""
    scored = [request.args for request in requests if request.request_type == "loglikelihood"]
    if not scored:
        return readable(requests[0].args[0]), []
    contexts = [readable(context) for context, _ in scored]
    prompt = contexts[0]
    if len(set(contexts)) > 1:
        by_place = zip(*(re.findall(r"\s*\S+", context) for context in contexts), strict=False)
        prompt = "".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, by_place))
    texts = zip(contexts, scored, strict=True)
    return prompt, [context[len(prompt) :] + ending for context, (_, ending) in texts]
