"""The loop that every kind of model shares: rows to hidden states to log-probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid._support import NEVER_CANCELLED, Cancellation
from stepgrid.errors import InputError, RunError
from stepgrid.scoring._budget import Budget
from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring._confirming import Confirmations, is_only_rounding
from stepgrid.scoring._head import Head
from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._logits import additive_mask
from stepgrid.scoring._plan import Bools, Floats, Ints, RowPlan, TokenLogprobs
from stepgrid.scoring._softmax import Picks, read_picks
from stepgrid.scoring._transfer import to_device

_PROBE_WIDTH = 13  # Tokens, of which the second half stands for padding.
_MOST_TOKENS_KEPT = 2**22  # Of one plan, as batches on the device. Each takes up to 32 bytes.


class NotFiniteError(RunError):
    """A model gave NaN or infinite scores."""


class Scorer(ABC):
    """Scores plans with one model, which must be in eval mode."""

    method: str
    path = "padded"  # Or "packed", or "plain".
    limits: Hashable = None  # Scorers with the same method and limits can share plans.

    def __init__(
        self,
        model: Any,
        *,
        batch_size: int | None = None,
        cancellation: Cancellation = NEVER_CANCELLED,
        confirmations: Confirmations | None = None,
        plain: bool = False,
        max_length: int = _PROBE_WIDTH,
    ) -> None:
        """
        Args:
            cancellation: It is checked between batches.
            confirmations: Shared between scorers, it saves checking an architecture again.
            plain: Take no shortcut. Each sequence gets a whole forward pass, and no other pass is made.
            max_length: No probe of the model is longer.
        """
        self.model, self.cancellation = model, cancellation
        self.confirmations = confirmations or Confirmations()
        self._probe_width = min(max_length, _PROBE_WIDTH)
        self._probe_real = self._probe_width // 2
        self.budget = Budget.suited_to(model.device, batch_size, embedding_shape(model)[1])
        self.head = (None if plain else self._split_head()) or Head(model, self.budget, None)
        self.is_plain = plain
        if plain:
            self._stop_padding()

    def _split_head(self) -> Head | None:
        try:
            with fast_inference(self.model):
                head = Head(self.model, self.budget, self.arguments(self._probe(np.ones((1, 1), dtype=int))))
        except Exception:  # Some models cannot take a single token. Any real fault shows again in scoring.
            return None
        inputs = self.arguments(self._probe(self._probe_ids()))
        return head if self.confirmations.holds(self.model, "head", lambda: head.is_exact(inputs)) else None

    def _stop_padding(self) -> None:
        self.path, self.budget.rows = "plain", 1

    def _padding_is_exact(self) -> bool:
        """For a model that reads in both directions: whether its mask hides padding completely."""

        def check() -> bool:
            ids, is_real = (
                self._probe_ids(),
                np.arange(self._probe_width)[None].repeat(2, 0) < self._probe_real,
            )
            alone = self._states(ids[:, : self._probe_real], attention_mask=is_real[:, : self._probe_real])
            mistaken = self._states(
                with_other_start(ids)[:, : self._probe_real], attention_mask=is_real[:, : self._probe_real]
            )
            return is_only_rounding(
                self._states(ids, attention_mask=is_real), alone, mistaken, self.model.dtype
            )

        return self.confirmations.holds(self.model, "padding", check)

    def _probe_ids(self) -> Ints:
        return ordinary_ids(self.model, (2, self._probe_width))

    def _probe(self, ids: Ints) -> dict[str, np.ndarray]:
        decoder = (
            {"decoder_input_ids": ids[:, : self._probe_real] * 0 + 1}
            if self.model.config.is_encoder_decoder
            else {}
        )
        return {"input_ids": ids, **decoder}

    def _states(self, ids: Ints, **inputs: np.ndarray) -> Tensor:
        """At the probe's real positions, apart from the first."""
        return self.head.hidden(self.arguments(self._probe(ids) | inputs))[:, 1 : self._probe_real]

    @abstractmethod
    def plan(self, requests: Sequence[Any]) -> RowPlan:
        """Lay requests out for `score`."""

    def score(self, plan: RowPlan) -> TokenLogprobs:
        """A GPU is given all of the plan's work before its first answer is waited for."""
        self._check_ids(plan)
        predictions, picks, done = plan.predictions, [], 0
        with fast_inference(self.model):
            for hidden in self._scored_states(plan):
                part = slice(*np.searchsorted(predictions.positions, [done, done + len(hidden)]))
                positions, targets = predictions.positions[part] - done, predictions.targets[part]
                picks.append(self.budget.attempt(partial(self.head.softmax.pick, hidden, positions, targets)))
                if hidden.is_cpu:  # Here it costs nothing to learn early that the model is broken.
                    self._read(picks[-1:])
                done += len(hidden)
            logprobs, is_argmax = self._read(picks)
        order = predictions.of_token
        return TokenLogprobs(logprobs[order], is_argmax[order], predictions.offsets)

    def _read(self, picks: Sequence[Picks]) -> tuple[Floats, Bools]:
        logprobs, is_argmax = read_picks(picks)
        require_finite(bool(np.isfinite(logprobs).all()), self.model)
        return logprobs, is_argmax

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
                arguments["attention_mask"] = additive_mask(_ancestors(tensor), self.model.dtype)
            else:
                arguments[name] = additive_mask(tensor, self.model.dtype) if tensor.ndim == 3 else tensor
        return arguments

    def _scored_states(self, plan: RowPlan) -> Iterator[Tensor]:
        """Hidden states [position, feature] in order, saved up until they fill the head's blocks."""
        held: list[Tensor] = []
        row = 0
        for end in plan.sections:
            while row < end:
                self.cancellation.check()
                hidden, row = self.budget.attempt(partial(self._forward, plan, row, end))
                held.append(hidden)
                if sum(map(len, held)) >= 2 * self.budget.block_rows:
                    yield torch.cat(held)
                    held = []
        if held:
            yield torch.cat(held)

    def _forward(self, plan: RowPlan, row: int, end: int) -> tuple[Tensor, int]:
        rows = slice(row, row + self.budget.take(plan.widths[row:end]))
        inputs, shape, scored = self._batch(plan, rows)
        hidden = self.head.hidden(self._with_masks(inputs))
        if self.model.config.model_type == "perceiver":  # It answers for every position that it could take.
            hidden = hidden[:, : shape[1]]
        if hidden.shape[:2] != shape:
            raise RunError(
                f"Given {shape[1]} tokens, this {self.model.config.model_type} model answers with the "
                f"shape {tuple(hidden.shape)}. Scoring needs [row, token, word], with logits for each token."
            )
        return hidden.flatten(0, 1).index_select(0, scored), rows.stop

    def _batch(self, plan: RowPlan, rows: slice) -> tuple[dict[str, Tensor], tuple[int, ...], Tensor]:
        """The inputs, their shape and the scored positions. They are kept for the next checkpoint."""
        if self.budget.has_run_out:
            plan.batches.clear()
        if batch := plan.batches.get(key := (self.model.device, rows.start, rows.stop)):
            return batch
        inputs, is_scored = plan.batch(rows)
        batch = (
            self._on_device(inputs),
            is_scored.shape,
            to_device(np.flatnonzero(is_scored), self.model.device),
        )
        # Only packed models are known to leave their inputs as they are.
        if self.path == "packed" and len(plan.tokens) <= _MOST_TOKENS_KEPT:
            plan.batches[key] = batch
        return batch

    def _check_ids(self, plan: RowPlan) -> None:
        readable = embedding_shape(self.model)[0]
        for ids, size in (plan.tokens, readable), (plan.predictions.targets, self.head.vocabulary):
            require_known_ids(int(ids.min()), int(ids.max()), size)


def _ancestors(subtree_ends: Tensor) -> Tensor:
    """[row, query, key]: whether the query lies in the key's subtree. See `_packing.py`."""
    columns = torch.arange(subtree_ends.shape[1], device=subtree_ends.device)
    return (columns <= columns[:, None]) & (columns[:, None] < subtree_ends[:, None, :])


def ordinary_ids(model: Any, shape: tuple[int, ...]) -> Ints:
    """For probes, which may raise an id by 1. Special tokens tend to be at either end of a vocabulary."""
    size = min(embedding_shape(model)[0], 1000)
    return np.random.default_rng(0).integers(size // 4, max(1, size - 1 - size // 4), size=shape)


def with_other_start(ids: Ints) -> Ints:
    """A real mistake, to compare a shortcut's error with: each row begins with another token."""
    return np.concatenate([ids[:, :1] + 1, ids[:, 1:]], axis=1)


def require_known_ids(lowest: int, highest: int, vocabulary: int) -> None:
    if lowest < 0 or highest >= vocabulary:
        raise InputError(
            f"Token id {lowest if lowest < 0 else highest} is outside the model's "
            f"vocabulary of {vocabulary}. Use the tokenizer that the model was trained with."
        )


def require_finite(finite: bool, model: Any) -> None:
    if not finite:
        cause = "its weights have diverged or are corrupt"
        if model.dtype == torch.float16:
            cause = f"it overflows in float16 (use dtype='float32'), or {cause}"
        raise NotFiniteError(f"The model gave NaN or infinite scores: {cause}.")
