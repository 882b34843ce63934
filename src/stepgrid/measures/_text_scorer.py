"""Scoring and generating text for one task. Tokenising and packing are reused between checkpoints."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from stepgrid import scoring
from stepgrid._support import collecting_rarely, described
from stepgrid.errors import InputError, RunError
from stepgrid.measures._encoding import Encoded, Encoder, ItemError, MaskedEncoder
from stepgrid.measures._options import Options
from stepgrid.measures._scores import (
    Generations,
    HowScored,
    PlannedTexts,
    ScoredAhead,
    Scores,
    flags,
    kept_on_disk,
)
from stepgrid.runtime import Access, Loan, RecentPlans, TokenizerCache, remembered
from stepgrid.scoring import MaskedRequest, Request, flatten

_MOST_PLANNED_IDS = 2**22  # A plan takes some 40 bytes for each token id, and a token file can be huge.
_UNBOUNDED_POSITIONS = ("rope_parameters", "alibi", "state_size")


class TextScorer:
    """`LoadedCheckpoint` documents these methods."""

    def __init__(self, access: Access, task_key: Hashable, options: Options) -> None:
        self._access, self.shared, self._task_key, self._options = access, access.shared, task_key, options
        self._recent: dict[Hashable, RecentPlans] = {}
        self._planned_ids = 0
        self._how = HowScored()
        self._latest_scorer: scoring.Scorer | None = None

    @property
    def how(self) -> HowScored:
        """A scorer's back end can change while it works."""
        scorer = self._latest_scorer
        return self._how._replace(backend=scorer.backend.name) if scorer else self._how

    def note_scored(self, how: HowScored) -> None:
        self._how, self._latest_scorer = how, None

    @cached_property
    def max_length(self) -> int:
        asked, most = self._options.max_length, self.shared.max_length
        config = self.shared.config.get_text_config()
        # Rotary and ALiBi models can be tried beyond their training length. A table of positions just ends.
        if asked and asked > most and not any(getattr(config, name, None) for name in _UNBOUNDED_POSITIONS):
            raise InputError(
                f"max_length is {asked}, but {self.shared.spec.model_name} takes at most {most} tokens. "
                "Lower it."
            )
        return asked or most

    @cached_property
    def encoder(self) -> Encoder:
        shared, options = self.shared, self._options
        if shared.kind == "masked":
            return MaskedEncoder(shared.tokenizer, self.max_length, options.masked_scoring)
        return Encoder(
            shared.tokenizer,
            self.max_length,
            seq2seq=shared.kind == "seq2seq",
            add_bos_token=options.add_bos_token,
        )

    def pairs(self, texts: Iterable[str | Sequence[str]]) -> Scores:
        ahead = self.shared.done_ahead.get(self._task_key)
        if isinstance(ahead, ScoredAhead) and ahead.texts is texts:
            del self.shared.done_ahead[self._task_key]
            self.note_scored(ahead.how)
            return ahead.scores
        pairs = tuple(map(_as_pair, sequence_of(texts)))
        if any(context for context, _ in pairs):
            self.note_appended_tokens()
        scorer = self.scorer()
        planned = self._planned(scorer, pairs, len(pairs), lambda: self.encoder.pairs(pairs))
        return planned.scores_from(scorer.score(planned.plan))

    def documents(self, documents: Iterable[str], window: int | None, special_tokens: bool) -> Scores:
        texts = tuple(sequence_of(documents))
        if special_tokens:
            self.note_appended_tokens()
        scorer, key = self.scorer(), ("documents", window, special_tokens, texts)
        planned = self._planned(
            scorer, key, len(texts), lambda: self.encoder.documents(texts, window, special=special_tokens)
        )
        return planned.scores_from(scorer.score(planned.plan))

    def token_ids(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Scores:
        requests = self.requests_of(pairs)
        scorer = self.scorer()
        self.note_rows(lambda: requests)

        def plan() -> PlannedTexts:
            encoded = Encoded(requests, list(range(len(requests))), set())
            return PlannedTexts.of(encoded, len(requests), scorer)

        parts = [part for request in requests for part in request]
        self._planned_ids += sum(map(len, parts))
        if self._planned_ids > _MOST_PLANNED_IDS + 2 * len(requests):
            planned = plan()
        else:
            content = hashlib.sha256(flatten([[len(part) for part in parts], *parts]).data).digest()
            planned = self._recent_plans(self.shared.runtime.plans.of_token_ids, scorer).get(content, plan)
        return planned.scores_from(scorer.score(planned.plan))

    def generate(
        self,
        prompts: Iterable[str],
        new_tokens: int,
        until: Sequence[str],
        seed: int,
        options: Mapping[str, Any],
    ) -> Generations:
        shared, texts = self.shared, tuple(sequence_of(prompts))
        if shared.kind not in ("causal", "seq2seq"):
            raise RunError(f"Generation needs a causal or seq2seq model, but this one is {shared.kind}.")
        self.note_appended_tokens()
        tokenizer = shared.tokenizer
        if not self._access.may_have_changed_model:  # Otherwise it is whole already.
            shared.prepare_to_generate()
        scorer = self.scorer()
        of_model = getattr(getattr(scorer.model, "generation_config", None), "stop_strings", None)
        further = options.get("stop_strings") or of_model or []
        further = [further] if isinstance(further, str) else further
        stops = [stop for stop in [*until, *further, tokenizer.eos_token] if stop]
        # Every token holds at least a byte, so no stop string that has just ended began further back.
        reach = max((len(stop.encode()) for stop in stops), default=0) + 1

        def is_finished(tokens: list[int]) -> bool:
            tail = tokenizer.decode(tokens[-reach:])
            return any(stop in tail for stop in stops)

        def may_finish(token: int) -> bool:
            """Some tokenizers drop a first token's space, and a token can be only part of a character."""
            text = tokenizer.decode([token, token])
            return "\N{REPLACEMENT CHARACTER}" in text or any(stop[-1] in text for stop in stops)

        encoded = self._recent_plans(shared.tokenizer_cache, scorer).get(
            ("prompts", new_tokens, texts), lambda: self.encoder.prompts(texts, new_tokens)
        )
        self.note_rows(lambda: encoded.requests)
        padding = (tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id, 0)
        pad_id = next(token for token in padding if token is not None)
        decoding = scoring.Decoding(
            new_tokens, pad_id, is_finished, {"do_sample": False, **options}, seed, may_finish
        )
        outputs = scoring.generate(scorer, encoded.requests, decoding)
        written = [_cut_at(self._after_thinking(tokens), stops) for tokens in outputs]
        return Generations(written, flags(encoded.truncated, len(texts)))

    def _after_thinking(self, tokens: list[int]) -> str:
        end = self._options.think_end_token
        if end in tokens:
            tokens = tokens[len(tokens) - tokens[::-1].index(end) :]
        text = self.shared.tokenizer.decode(tokens, skip_special_tokens=True)
        if isinstance(end, str):
            text = text.rpartition(end)[2]
        return text if end is None else text.lstrip()

    def note_appended_tokens(self) -> None:
        if self.encoder.drops_appended_tokens:
            self.shared.fetched.notices.append(
                f"The tokenizer of {self.shared.spec.model_name} ends every text with a special token. It "
                "was left out, since the text goes on. lm-eval keeps it, and so gives other numbers."
            )

    def note_rows(self, rows: Callable[[], Iterable[Any]]) -> None:
        """They are requests or token ids. Seldom does anything ask for them."""
        if self.shared.rows_read is not None:
            self.shared.rows_read += map(_ids_read_for, rows())

    def scorer(self) -> "scoring.Scorer":
        scorer = self._access.scorer()
        method = f"masked-{self._options.masked_scoring}" if self.shared.kind == "masked" else scorer.method
        self._how, self._latest_scorer = HowScored(method, scorer.path), scorer
        return scorer

    def _recent_plans(self, plans: TokenizerCache, scorer: "scoring.Scorer") -> RecentPlans:
        """A plan serves every model that has the same tokenizer and is packed in the same way."""
        key = "plans", self._task_key, scorer.method, scorer.limits, self.max_length
        return remembered(self._recent, (id(plans), key), lambda: RecentPlans(plans, key))

    def _planned(
        self, scorer: "scoring.Scorer", key: Hashable, count: int, encode: Callable[[], Encoded]
    ) -> PlannedTexts:
        plans = self._recent_plans(self.shared.tokenizer_cache, scorer)
        self.note_rows(lambda: encode().requests)

        def build() -> PlannedTexts:
            with collecting_rarely():
                return PlannedTexts.of(encode(), count, scorer)

        def read_or_build() -> PlannedTexts:
            layout = scorer.method, repr(scorer.limits), self.max_length, self._options.add_bos_token
            tokenizer = self.shared.tokenizer_key, type(self.shared.tokenizer).__name__
            return kept_on_disk(["plan", tokenizer, layout, key], build)

        # A user's measure may score other texts at every step, which would crowd the disk to no purpose.
        return plans.get(key, build if isinstance(self._access, Loan) else read_or_build)

    def requests_of_any(self, texts: Iterable[Any]) -> list[Any]:
        """Of texts, or of pairs of token ids."""
        given = list(sequence_of(texts))
        if not given:
            raise RunError("Give at least one text to score.")
        if isinstance(given[0], str) or isinstance(given[0][0], str):
            return self.encoder.pairs(list(map(_as_pair, given))).requests
        return self.requests_of(given)

    def requests_of(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> list[Request]:
        requests = [Request(as_ids(context), as_ids(continuation)) for context, continuation in pairs]
        kind, most = self.shared.kind, self.max_length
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
        return requests


def sequence_of(texts: Any) -> Any:
    """A single string would be taken apart into its characters, and a DataFrame into its column names."""
    if isinstance(texts, str) or hasattr(texts, "columns"):
        raise RunError(f"Give a list of texts, not {described(texts)}.")
    return texts


def _as_pair(text: Any) -> tuple[str, str]:
    if type(text) is tuple and len(text) == 2 and type(text[0]) is type(text[1]) is str:  # For speed.
        return text
    match text:
        case (str(context), str(continuation)):
            return context, continuation
        case str():
            return "", text
    raise RunError(f"Each text must be a string or a pair of strings, not {text!r:.80}.")


def _ids_read_for(row: Any) -> list[int]:
    if isinstance(row, Request):
        return [*row.context, *row.continuation[:-1]]
    return as_ids(row.tokens if isinstance(row, MaskedRequest) else row)


def as_ids(ids: Any) -> list[int]:
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)


def _cut_at(text: str, stops: Sequence[str]) -> str:
    for stop in stops:
        text = text.partition(stop)[0]
    return text
