"""A fetched checkpoint as tasks see it: loaded on first use, and planned for at most once."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from lm_eval.models.utils import resolve_max_length

from stepgrid import weights
from stepgrid._support import Cancellation, reason
from stepgrid.checkpoints import Checkpoint, Spec
from stepgrid.errors import RunError
from stepgrid.measures._encoding import Encoded, Encoder, MaskedEncoder
from stepgrid.measures._options import Options
from stepgrid.measures._task import Outcome, window_too_long
from stepgrid.scoring import (
    CausalScorer,
    Floats,
    Ints,
    MaskedScorer,
    Plan,
    PrefixScorer,
    Scorer,
    Scores,
    Seq2SeqScorer,
)
from stepgrid.weights import (
    Fetched,
    can_tokenize,
    kind_of,
    load_config,
    load_tokenizer,
    tokenizer_id,
)

T = TypeVar("T")

_TOKENIZERS_KEPT = 4


@dataclass
class _Shelf:
    tokenizer: Any
    plans: dict[Hashable, Any] = field(default_factory=dict)


class Memory:
    """What a worker carries from one checkpoint to the next: recent tokenizers and their plans."""

    def __init__(self) -> None:
        self._shelves: OrderedDict[Hashable, _Shelf] = OrderedDict()

    def shelf(self, key: Hashable, load_tokenizer: Callable[[], Any]) -> _Shelf:
        self._shelves[key] = shelf = self._shelves.pop(key, None) or _Shelf(load_tokenizer())
        if len(self._shelves) > _TOKENIZERS_KEPT:
            self._shelves.popitem(last=False)
        return shelf


class Scored(NamedTuple):
    scores: Scores
    owners: Ints  # the text that each request is of
    truncated: set[int]

    def totals(self, texts: int) -> Floats:
        """Each text's log-likelihood."""
        return np.bincount(self.owners, self.scores.totals, minlength=texts).astype(float)


class Subject:
    def __init__(
        self,
        spec: Spec,
        fetched: Fetched,
        device: torch.device,
        options: Options,
        memory: Memory,
        cancellation: Cancellation,
    ) -> None:
        self.fetched, self.device, self.options, self.cancellation = fetched, device, options, cancellation
        self.spec = spec
        self.params: int | None = None
        self._memory = memory
        self._load_failure = ""

    @cached_property
    def config(self) -> Any:
        return load_config(self.fetched)

    @cached_property
    def kind(self) -> str:
        return kind_of(self.config)

    @cached_property
    def model(self) -> Any:
        """Shared by all tasks, so none may change it."""
        if not self._load_failure:  # one attempt serves every task
            try:
                model = weights.load_model(self.fetched, self.device, self.options.dtype)
                self.params = model.num_parameters()
                return model
            except Exception as error:
                self._load_failure = reason(error)
        raise RunError(self._load_failure)

    @cached_property
    def _shelf(self) -> _Shelf:
        key = tokenizer_id(self.fetched), self.config.model_type
        return self._memory.shelf(key, lambda: load_tokenizer(self.fetched))

    @property
    def tokenizer(self) -> Any:
        return self._shelf.tokenizer

    @cached_property
    def max_length(self) -> int:
        stated = resolve_max_length(self.config, default=0)
        if not stated and can_tokenize(self.fetched):
            stated = resolve_max_length(self.config, self.tokenizer, default=0)
        return stated or 2048  # lm-eval's default

    @cached_property
    def encoder(self) -> Encoder:
        if self.kind == "masked":
            return MaskedEncoder(self.tokenizer, self.max_length, self.options.masked_scoring)
        return Encoder(self.tokenizer, self.max_length, seq2seq=self.kind == "seq2seq")

    @cached_property
    def scorer(self) -> Scorer:
        options: dict[str, Any] = {"batch_size": self.options.batch_size, "cancellation": self.cancellation}
        if self.kind == "masked":
            mask_id = self.tokenizer.mask_token_id
            return MaskedScorer(self.model, mask_id, self.options.masked_scoring, **options)
        if self.kind == "seq2seq":
            return Seq2SeqScorer(self.model, **options)
        kind = PrefixScorer if self.kind == "prefix" else CausalScorer
        return kind(self.model, self.max_length, **options)

    def once(self, key: Hashable, build: Callable[[], T], *, text: bool = True) -> T:
        """What `build` returns, reused for every checkpoint of this shape and, if `text`, tokenizer."""
        key = key, self.scorer.method, self.scorer.geometry, self.max_length
        plans = (self._shelf if text else self._memory.shelf(None, lambda: None)).plans
        if key not in plans:
            plans[key] = build()
        return plans[key]

    def per_tokenizer(self, key: Hashable, build: Callable[[], T]) -> T:
        """As `once`, for what the tokenizer alone decides. No model is loaded."""
        if key not in self._shelf.plans:
            self._shelf.plans[key] = build()
        return self._shelf.plans[key]

    def score(self, key: Hashable, encode: Callable[[Encoder], Encoded]) -> Scored:
        def plan() -> tuple[Plan, Ints, set[int]]:
            requests, owners, truncated = encode(self.encoder)
            if not requests:
                raise RunError("The task's texts have no tokens, so there is nothing to score.")
            return self.scorer.plan(requests), np.array(owners), truncated

        planned, owners, truncated = self.once(key, plan)
        return Scored(self.scorer.score(planned), owners, truncated)

    def outcome(self, metrics: dict[str, float], **parts: Any) -> Outcome:
        """Of a task that used the scorer."""
        return Outcome(metrics, method=self.scorer.method, path=self.scorer.path, **parts)

    def require_kind(self, what: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise RunError(f"{what} needs a {' or '.join(kinds)} model, but this one is {self.kind}.")

    def require_window(self, length: int) -> int:
        if length > self.max_length:
            raise window_too_long(length, self.max_length, self.spec.model_name)
        return length

    def own_copy(self) -> Checkpoint:
        """A checkpoint that users' code may do anything to. It replaces ours on the device."""
        self.unload()
        spec = replace(self.spec, device=str(self.device))
        return Checkpoint(spec, self.fetched, self.options.dtype)

    def unload(self) -> None:
        for name in "scorer", "model":
            vars(self).pop(name, None)
        if self.device.type == "cuda":
            gc.collect()  # a cycle would keep a whole model on the GPU
            torch.cuda.empty_cache()
