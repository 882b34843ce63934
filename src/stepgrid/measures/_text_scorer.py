"""Scoring and generating text for one task. Tokenising and packing are reused between checkpoints."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepgrid import scoring
from stepgrid.errors import RunError
from stepgrid.measures._encoding import Encoded, ItemError
from stepgrid.measures._plan_cache import RecentPlans, TokenizerPlans
from stepgrid.measures._result import described
from stepgrid.measures._scores import Generations, Scores
from stepgrid.measures._shared_model import SharedModel
from stepgrid.scoring import Bools, Ints, Plan, Request, flatten

_MOST_PLANNED_IDS = 2**22  # A plan takes some 40 bytes for each token id, and a token file can be huge.


@dataclass(frozen=True)
class _PlannedTexts:
    plan: Plan
    window_texts: Ints
    is_truncated: Bools


class TextScorer:
    """`LoadedCheckpoint` documents these methods."""

    def __init__(self, shared: SharedModel, task_key: Hashable) -> None:
        self._shared, self._task_key = shared, task_key
        self._recent: dict[int, RecentPlans] = {}
        self._planned_ids = 0
        self.method = self.path = ""  # How the model was scored, once it has been.

    def pairs(self, texts: Iterable[str | Sequence[str]]) -> Scores:
        pairs = tuple(map(_as_pair, sequence_of(texts)))
        return self._score_texts(pairs, len(pairs), lambda: self._shared.encoder.pairs(pairs))

    def documents(self, documents: Iterable[str], window: int | None, special_tokens: bool) -> Scores:
        texts = tuple(sequence_of(documents))
        return self._score_texts(
            ("documents", window, special_tokens, texts),
            len(texts),
            lambda: self._shared.encoder.documents(texts, window, special=special_tokens),
        )

    def token_ids(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Scores:
        requests = [Request(as_ids(context), as_ids(continuation)) for context, continuation in pairs]
        self._check_requests(requests)

        def plan() -> _PlannedTexts:
            return self._plan(Encoded(requests, list(range(len(requests))), set()), len(requests))

        parts = [part for request in requests for part in request]
        self._planned_ids += sum(map(len, parts))
        if self._planned_ids > _MOST_PLANNED_IDS + 2 * len(requests):
            return self._score(plan())
        content = hashlib.sha256(flatten([[len(part) for part in parts], *parts]).data).digest()
        return self._score(self._plans(self._shared.plan_cache.of_token_ids).get(content, plan))

    def generate(
        self,
        prompts: Iterable[str],
        new_tokens: int,
        until: Sequence[str],
        seed: int,
        options: Mapping[str, Any],
    ) -> Generations:
        shared, texts = self._shared, tuple(sequence_of(prompts))
        if shared.kind not in ("causal", "seq2seq"):
            raise RunError(f"Generation needs a causal or seq2seq model, but this one is {shared.kind}.")
        tokenizer = shared.tokenizer
        stops = [stop for stop in [*until, tokenizer.eos_token] if stop]
        # Every token holds at least a byte, so no stop string that has just ended began further back.
        reach = max((len(stop.encode()) for stop in stops), default=0) + 1

        def is_finished(tokens: list[int]) -> bool:
            tail = tokenizer.decode(tokens[-reach:])
            return any(stop in tail for stop in stops)

        encoded = self._plans(shared.tokenizer_plans).get(
            ("prompts", new_tokens, texts), lambda: shared.encoder.prompts(texts, new_tokens)
        )
        padding = (tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id, 0)
        pad_id = next(token for token in padding if token is not None)
        decoding = scoring.Decoding(new_tokens, pad_id, is_finished, {"do_sample": False, **options}, seed)
        outputs = scoring.generate(self._scorer(), encoded.requests, decoding)
        written = [_cut_at(tokenizer.decode(tokens, skip_special_tokens=True), stops) for tokens in outputs]
        return Generations(written, _flags(encoded.truncated, len(texts)))

    def _scorer(self) -> "scoring.Scorer":
        scorer = self._shared.scorer
        self.method, self.path = scorer.method, scorer.path
        return scorer

    def _plans(self, plans: TokenizerPlans) -> RecentPlans:
        """A plan serves every model that has the same tokenizer and is packed in the same way."""
        if id(plans) not in self._recent:
            scorer = self._scorer()
            key = "plans", self._task_key, scorer.method, scorer.geometry, self._shared.max_length
            self._recent[id(plans)] = RecentPlans(plans, key)
        return self._recent[id(plans)]

    def _score_texts(self, key: Hashable, count: int, encode: Callable[[], Encoded]) -> Scores:
        plans = self._plans(self._shared.tokenizer_plans)
        return self._score(plans.get(key, lambda: self._plan(encode(), count)))

    def _plan(self, encoded: Encoded, count: int) -> _PlannedTexts:
        if not encoded.requests:
            raise RunError("The task's texts have no tokens, so there is nothing to score.")
        plan = self._scorer().plan(encoded.requests)
        return _PlannedTexts(plan, np.array(encoded.owners), _flags(encoded.truncated, count))

    def _score(self, planned: _PlannedTexts) -> Scores:
        windows, count = self._scorer().score(planned.plan), len(planned.is_truncated)
        return Scores(
            loglikelihoods=np.bincount(planned.window_texts, windows.totals, count).astype(float),
            is_greedy=np.bincount(planned.window_texts, ~windows.greedy, count) == 0,
            is_truncated=planned.is_truncated.copy(),
            logprobs=windows.logprobs,
            window_offsets=windows.offsets.copy(),
            window_texts=planned.window_texts.copy(),
        )

    def _check_requests(self, requests: Sequence[Request]) -> None:
        kind, most = self._shared.kind, self._shared.max_length
        if kind == "masked":
            raise RunError("A masked model can score only text, not token ids.")
        for number, (context, continuation) in enumerate(requests):
            if not context or not continuation:
                raise ItemError(number, "its context and its continuation each need at least one token.")
            lengths = len(context), len(continuation)
            if (length := max(lengths) if kind == "seq2seq" else sum(lengths) - 1) > most:
                raise ItemError(
                    number, f"the model would read {length} tokens, and takes {most}. Shorten it."
                )


def sequence_of(texts: Any) -> Any:
    """A single string would be taken apart into its characters, and a DataFrame into its column names."""
    if isinstance(texts, str) or hasattr(texts, "columns"):
        raise RunError(f"Give a list of texts, not {described(texts)}.")
    return texts


def _as_pair(text: Any) -> tuple[str, str]:
    match text:
        case (str(context), str(continuation)):
            return context, continuation
        case str():
            return "", text
    raise RunError(f"Each text must be a string or a pair of strings, not {text!r:.80}.")


def as_ids(ids: Any) -> list[int]:
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)


def _flags(numbers: set[int], count: int) -> Bools:
    flags = np.zeros(count, dtype=bool)
    flags[list(numbers)] = True
    return flags


def _cut_at(text: str, stops: Sequence[str]) -> str:
    for stop in stops:
        text = text.partition(stop)[0]
    return text
