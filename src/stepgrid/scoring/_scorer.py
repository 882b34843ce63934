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
from stepgrid.scoring._head import Head
from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._logits import additive_mask
from stepgrid.scoring._plan import Plan, Scores


class NotFiniteError(RunError):
    """A model gave NaN or infinite scores."""


class Scorer(ABC):
    """Scores plans with one model, which must be in eval mode."""

    method: str
    path = "padded"  # or "packed"
    geometry: Hashable = None  # scorers of one method and geometry can share plans

    def __init__(
        self, model: Any, *, batch_size: int | None = None, cancellation: Cancellation = NEVER_CANCELLED
    ) -> None:
        """`cancellation` is checked between batches."""
        self.model, self.cancellation = model, cancellation
        self.budget = Budget.suited_to(model.device, batch_size)
        names = ["input_ids", *(["decoder_input_ids"] if model.config.is_encoder_decoder else [])]
        one_token = {name: np.ones((1, 1), dtype=int) for name in names}
        with fast_inference(model):
            self.head = Head(model, self.budget, self.arguments(one_token))

    @abstractmethod
    def plan(self, requests: Sequence[Any]) -> Plan:
        """Lay requests out for `score`."""

    def score(self, plan: Plan) -> Scores:
        self._check_ids(plan)
        predictions = plan.predictions
        logprobs = np.full(len(predictions.targets), np.nan)
        is_argmax = np.zeros(len(logprobs), dtype=bool)
        done = 0
        with fast_inference(self.model):
            for hidden in self._scored_states(plan):
                part = slice(*np.searchsorted(predictions.positions, [done, done + len(hidden)]))
                positions, targets = predictions.positions[part] - done, predictions.targets[part]
                project = partial(self.head.score, hidden, positions, targets)
                logprobs[part], is_argmax[part] = self.budget.attempt(project)
                require_finite(bool(np.isfinite(logprobs[part]).all()), self.model)
                done += len(hidden)
        order = predictions.of_token
        return Scores(logprobs[order], is_argmax[order], predictions.offsets)

    def arguments(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """A plan's batch as the model takes it."""
        arguments: dict[str, Any] = {"use_cache": False}
        for name, array in inputs.items():
            tensor = torch.as_tensor(array, device=self.model.device)
            if array.ndim == 3:
                arguments[name] = additive_mask(tensor, self.model.dtype)
            else:
                arguments[name] = tensor.long()
        return arguments

    def _scored_states(self, plan: Plan) -> Iterator[Tensor]:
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

    def _forward(self, plan: Plan, row: int, end: int) -> tuple[Tensor, int]:
        rows = slice(row, row + self.budget.take(plan.widths[row:end]))
        inputs, scored = plan.batch(rows)
        hidden = self.head.hidden(self.arguments(inputs))
        index = torch.as_tensor(np.flatnonzero(scored), device=hidden.device)
        return hidden.flatten(0, 1).index_select(0, index), rows.stop

    def _check_ids(self, plan: Plan) -> None:
        readable = len(self.model.get_input_embeddings().weight)
        for ids, size in (plan.tokens, readable), (plan.predictions.targets, self.head.vocabulary):
            require_known_ids(int(ids.min()), int(ids.max()), size)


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
