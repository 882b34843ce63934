"""What an lm-eval task asks of each item, as text."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

import pandas as pd

from stepgrid.harness._chat import readable
from stepgrid.measures.private_api import AnswerKey, item_text
from stepgrid.scoring import Ints


def item_text_of(
    requests: Sequence[Any], offsets: Ints, doc_ids: Sequence[int], answer_key: AnswerKey | None
) -> pd.DataFrame:
    by_item = [requests[start:stop] for start, stop in pairwise(offsets.tolist())]
    if answer_key:  # Any further requests ask for the same choices again, with no context.
        by_item = [own[:count] for own, count in zip(by_item, answer_key.real.sum(1).tolist(), strict=True)]
    prompts, choices = zip(*map(_prompt_and_choices, by_item), strict=True)
    docs = pd.DataFrame([own[0].doc for own in by_item], dtype=object)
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
    return prompt, [
        context[len(prompt) :] + ending for context, (_, ending) in zip(contexts, scored, strict=True)
    ]
