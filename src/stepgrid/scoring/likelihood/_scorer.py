"""The loop that every kind of model shares: rows to hidden states to log-probabilities."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from stepgrid._support import NEVER_CANCELLED, Cancellation, logger, reason
from stepgrid.errors import InputError, RunError
from stepgrid.scoring._attention import attending_with, tree_mask
from stepgrid.scoring._batch_limits import BatchLimits, to_device
from stepgrid.scoring._calling import additive_mask, embedding_shape, rescaled_past
from stepgrid.scoring._confirming import (
    is_confirmed,
    is_only_rounding,
    ordinary_ids,
    probing,
    require_agreement,
    require_finite,
    require_known_ids,
    sample_of_rows,
    with_other_start,
)
from stepgrid.scoring._softmax import Picks, Softmax
from stepgrid.scoring.backends import Backend, RoundingOtherwise, choose_backend
from stepgrid.scoring.likelihood._head import Head
from stepgrid.scoring.plan import Bools, Floats, Ints, RowPlan, Targets, TokenLogprobs, offsets_of

T = TypeVar("T")

_PROBE_WIDTH = 13  # Tokens, of which the second half stands for padding.
_MOST_TOKENS_KEPT = 2**22  # Of one plan, as batches on the device. Each takes up to 32 bytes.


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    shape: tuple[int, ...]
    scored: Tensor  # Places in the flattened batch.
    counts: Ints  # Of each row's scored places.

    def repeated(self, times: int) -> "Batch":
        """One copy below another."""
        rows, width = self.shape
        starts = rows * width * torch.arange(times, device=self.scored.device)
        inputs = {name: torch.cat([tensor] * times) for name, tensor in self.inputs.items()}
        scored = (starts[:, None] + self.scored).flatten()
        return Batch(inputs, (times * rows, width), scored, np.tile(self.counts, times))


class Scored(NamedTuple):
    picks: Picks
    batches: list[slice]  # Of rows.
    offsets: Ints  # [row + 1] into the scored positions.

    def logprobs_of(self, plan: RowPlan) -> TokenLogprobs:
        order = plan.predictions.of_token
        logprobs, is_argmax = self.picks.logprobs().numpy(), self.picks.is_argmax.numpy()
        return TokenLogprobs(logprobs[order], is_argmax[order], plan.predictions.offsets)


class Scorer(ABC):
    """Scores plans with one model, which must be in eval mode, and must not change."""

    method: str
    path = "padded"  # Or "packed", or "plain".
    window: float = math.inf  # Past this length, a sequence needs the model's own mask, or changes its RoPE.
    limits: Hashable = None  # Scorers with the same method and limits can share plans.
    scored_ahead: Callable[[RowPlan], TokenLogprobs | None] | None = None  # See `edits/_in_turn.py`.

    def __init__(
        self,
        model: Any,
        *,
        backend: Backend | None = None,
        on_fall_back: Callable[[str], None] = lambda _: None,
        batch_size: int | None = None,
        memory: int | None = None,
        cancellation: Cancellation = NEVER_CANCELLED,
        plain: bool = False,
        max_length: int = _PROBE_WIDTH,
    ) -> None:
        """
        Args:
            on_fall_back: It is told why, if a guarded back end has to give way to the reference.
            memory: The bytes that a batch may take.
            cancellation: It is checked between batches.
            plain: Take no shortcut. Each sequence gets a whole forward pass, and no other pass is made.
            max_length: No probe of the model is longer.
        """
        self.model, self.cancellation = model, cancellation
        self._confirmed: dict[Hashable, bool] = {}
        self._probe_width = min(max_length, _PROBE_WIDTH)
        self._probe_real = self._probe_width // 2
        backend = backend or choose_backend(model.device, str(model.dtype).removeprefix("torch.")).unguarded
        self.backend = backend.unguarded if plain else backend
        self._on_fall_back = on_fall_back
        self.batch_limits = BatchLimits.suited_to(model.device, batch_size, embedding_shape(model)[1], memory)
        self.batch_limits.alone_past = rescaled_past(model.config)
        self.head = (None if plain else self._split_head()) or Head(model, None)
        self.may_skip_tree_mask = False
        self.is_plain = plain
        if plain:
            self._stop_padding()

    def confirms(self, shortcut: str, check: Callable[[], bool], *, given: Hashable = None) -> bool:
        """Whether a shortcut is exact on this model. `given` is all else that `check` depends on."""
        if (shortcut, given) not in self._confirmed:
            self._confirmed[shortcut, given] = is_confirmed(self.model, shortcut, check)
        return self._confirmed[shortcut, given]

    def _split_head(self) -> Head | None:
        try:
            with probing(self.model):
                head = Head(self.model, self.arguments(self._probe(np.ones((1, 1), dtype=int))))
        except Exception as error:  # Some models cannot take one token. A real fault shows again in scoring.
            kind = self.model.config.model_type
            logger.debug("This %s model is run without a separate head. %s", kind, reason(error))
            return None
        # A few positions will do, and each costs a whole vocabulary's logits at every checkpoint.
        inputs = self.arguments(self._probe(self._probe_ids()[:, :4]))
        return head if self.confirms("a separate head", lambda: head.is_exact(inputs)) else None

    def _stop_padding(self) -> None:
        self.path, self.batch_limits.rows = "plain", 1

    def _padding_is_exact(self, *, with_mask: bool) -> bool:
        """Whether padding on the right changes nothing. A model that reads both ways needs a mask for it."""

        def states(ids: Ints) -> Tensor:
            is_real = np.arange(ids.shape[1])[None].repeat(len(ids), 0) < self._probe_real
            return self._states(ids, attention_mask=is_real) if with_mask else self._states(ids)

        def check() -> bool:
            ids = self._probe_ids()
            unpadded = ids[:, : self._probe_real]
            alone, mistaken = states(unpadded), states(with_other_start(unpadded))
            return is_only_rounding(states(ids), alone, mistaken, self.model.dtype)

        return self.confirms("padding", check)

    def _probe_ids(self) -> Ints:
        return ordinary_ids(self.model, (2, self._probe_width))

    def _probe(self, ids: Ints) -> dict[str, np.ndarray]:
        if self.model.config.is_encoder_decoder:
            return {"input_ids": ids, "decoder_input_ids": np.ones_like(ids[:, : self._probe_real])}
        return {"input_ids": ids}

    def _states(self, ids: Ints, **inputs: np.ndarray) -> Tensor:
        """At the probe's real positions, apart from the first."""
        return self.hidden(**self._probe(ids), **inputs)[:, 1 : self._probe_real]

    @abstractmethod
    def plan(self, requests: Sequence[Any]) -> RowPlan:
        """Lay requests out for `score`."""

    @cached_property
    def softmax(self) -> Softmax:
        with torch.inference_mode():
            return self.head.softmax_on(self.backend, self.batch_limits)

    def running(self, *, hot: Any = None) -> AbstractContextManager[None]:
        return self.backend.running(self.model, hot=hot)

    def on(self, backend: Backend) -> Self:
        """The same scorer, with another back end."""
        if backend is self.backend:
            return self
        other = copy.copy(self)
        other.scored_ahead = None
        other._switch_to(backend)
        return other

    def _switch_to(self, backend: Backend) -> None:
        self.backend = backend
        vars(self).pop("softmax", None)

    def guarded(self, work: Callable[[], T], check: Callable[[T], None]) -> T:
        """If a guarded back end fails at `work`, or its outcome fails `check`, the reference takes over."""
        if self.backend.is_guarded:
            limits = replace(self.batch_limits)
            try:
                outcome = work()
                check(outcome)
                return outcome
            except InputError:
                raise
            except Exception as error:  # Kernels and their compiler fail in all manner of ways.
                why = reason(error)
            self.batch_limits, outcome = limits, None  # type: ignore[assignment]
            self._switch_to(self.backend.unguarded)
            self._on_fall_back(why)
        return work()

    def require_as_reference(self, found: Floats, logprobs_of: Callable[[Self], Floats]) -> None:
        """`logprobs_of` works out, with the scorer that it is given, what has been `found` with this one."""
        otherwise = RoundingOtherwise(self.backend.device, is_mixed=self.backend.is_mixed)
        expected = logprobs_of(self.on(self.backend.unguarded))
        require_agreement(found, expected, lambda: logprobs_of(self.on(otherwise)))

    def score(self, plan: RowPlan) -> TokenLogprobs:
        self.check_ids(plan)
        if self.scored_ahead and (found := self.scored_ahead(plan)):
            return found
        return self.guarded(partial(self._score_all, plan), partial(self.check_sample, plan)).logprobs_of(
            plan
        )

    def _score_all(self, plan: RowPlan) -> Scored:
        """A GPU is given all of the plan's work before its first answer is waited for."""
        limits = self.batch_limits
        batches: list[slice] = []
        counts: list[Ints] = []
        held: list[Tensor] = []  # Hidden states, saved up until they fill the head's blocks.
        picks: list[Picks] = []
        row = n_picked = 0
        with self.running():
            while row < len(plan.widths):
                self.cancellation.check()
                rows = plan.batch_from(row, limits.take)
                with limits.halving_if_out_of_memory():
                    batch = self._kept_batch(plan, rows)
                    held.append(self.forward(batch))
                    batches.append(rows)
                    counts.append(batch.counts)
                    row = rows.stop
                n_held = sum(map(len, held))
                if row == len(plan.widths) or n_held >= 2 * limits.block_rows:
                    picks.append(self._pick_from(n_picked, torch.cat(held), plan.predictions))
                    held, n_picked = [], n_picked + n_held
        return Scored(self.read(picks), batches, offsets_of(np.concatenate(counts)))

    def _pick_from(self, first: int, hidden: Tensor, predictions: Targets) -> Picks:
        """`hidden` is of the scored positions from `first` on."""
        part = predictions.between(first, first + len(hidden))
        picks = self._pick(hidden, predictions.positions[part] - first, predictions.targets[part])
        # On a CPU it costs nothing to learn early that the model is broken.
        return self.read([picks]) if hidden.is_cpu else picks

    def _pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        while True:
            with self.batch_limits.halving_if_out_of_memory():
                return self.softmax.pick(hidden, positions, targets)

    def read(self, parts: Sequence[Picks]) -> Picks:
        picks = Picks.joined_on_cpu(parts)
        require_finite(bool(picks.logprobs().isfinite().all()), self.model)
        return picks

    def check_sample(self, plan: RowPlan, scored: Scored) -> None:
        rows, predictions = sample_of_rows(plan.widths, scored.batches), plan.predictions
        positions = np.concatenate([np.arange(*scored.offsets[row : row + 2]) for row in rows])
        chosen = np.flatnonzero(np.isin(predictions.positions, positions))
        places = np.searchsorted(positions, predictions.positions[chosen])

        def logprobs_of(scorer: Scorer) -> Floats:
            with scorer.running():
                hidden = scorer._states_of_rows(plan, rows)
                picks = scorer._pick(hidden, places, predictions.targets[chosen])
            return scorer.read([picks]).for_comparison()

        found = Picks(*(values[chosen] for values in scored.picks))
        self.require_as_reference(found.for_comparison(), logprobs_of)

    def _states_of_rows(self, plan: RowPlan, rows: Ints) -> Tensor:
        limits, width = self.batch_limits, int(plan.widths.max())
        states = []
        for waiting in np.split(rows, np.searchsorted(rows, plan.sections)):
            while len(waiting):
                size = 1 if self.path == "plain" else limits.count(width, limits.tokens)
                with limits.halving_if_out_of_memory():
                    states.append(self.forward(self.batch_of(*plan.batch(waiting[:size]))))
                    waiting = waiting[size:]
        return torch.cat(states)

    def hidden(self, **inputs: np.ndarray) -> Tensor:
        """The head's input at every position, from one forward pass: [row, column, feature]."""
        return self.head.hidden(self.arguments(inputs))

    def arguments(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """A plan's batch as the model takes it."""
        return self._with_masks(self._on_device(inputs))

    def _on_device(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        tensors = {name: to_device(array, self.model.device) for name, array in inputs.items()}
        return {name: tensor if tensor.ndim == 3 else tensor.long() for name, tensor in tensors.items()}

    def _with_masks(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        arguments = {}
        for name, tensor in inputs.items():
            if name == "subtree_ends":
                arguments["attention_mask"] = tree_mask(tensor, self.model.dtype)
            else:
                arguments[name] = additive_mask(tensor, self.model.dtype) if tensor.ndim == 3 else tensor
        return arguments

    def forward(self, batch: Batch) -> Tensor:
        """The head's input at the scored positions: [position, feature]."""
        inputs = dict(batch.inputs)
        skips_mask = "subtree_ends" in inputs and self.may_skip_tree_mask and self.backend.has_tree_kernel
        with self._with_no_mask(inputs.pop("subtree_ends"), self.backend) if skips_mask else nullcontext():
            hidden = self.head.hidden(self._with_masks(inputs))
        width = batch.shape[1]
        if self.model.config.model_type == "perceiver":  # It answers for every position that it could take.
            hidden = hidden[:, :width]
        if hidden.shape[:2] != batch.shape:
            raise RunError(
                f"Given {width} tokens, this {self.model.config.model_type} model answers with the "
                f"shape {tuple(hidden.shape)}. Scoring needs [row, token, word], with logits for each token."
            )
        return hidden.flatten(0, 1).index_select(0, batch.scored)

    def _with_no_mask(self, subtree_ends: Tensor, backend: Backend) -> AbstractContextManager[None]:
        return attending_with(self.model, partial(backend.attend_in_trees, subtree_ends))

    def _kept_batch(self, plan: RowPlan, rows: slice) -> Batch:
        """It stays on the device for the next checkpoint."""
        if self.batch_limits.has_run_out:
            plan.batches.clear()
        key = self.model.device, rows.start, rows.stop
        batch = plan.batches.get(key) or self.batch_of(*plan.batch(rows))
        # Only packed models are known to leave their inputs as they are.
        if self.path == "packed" and len(plan.tokens) <= _MOST_TOKENS_KEPT:
            plan.batches[key] = batch
        return batch

    def batch_of(self, inputs: Mapping[str, np.ndarray], is_scored: Bools) -> Batch:
        scored = to_device(np.flatnonzero(is_scored), self.model.device)
        return Batch(self._on_device(inputs), is_scored.shape, scored, is_scored.sum(1))

    def check_ids(self, plan: RowPlan) -> None:
        readable = embedding_shape(self.model)[0]
        for ids, size in (plan.tokens, readable), (plan.predictions.targets, self.head.vocabulary):
            require_known_ids(int(ids.min()), int(ids.max()), size)
