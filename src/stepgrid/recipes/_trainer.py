"""What a recipe gives the training loop, and the optimizer step that all of them take."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stepgrid._support import counted, warn
from stepgrid.errors import InputError
from stepgrid.recipes._options import TrainingOptions

Logs = dict[str, float]
VALIDATION_ROWS = 256  # at most; `evaluate` is for the whole


class Diverged(Exception):
    """The loss, a gradient or a model's output is NaN or infinite."""


class Trainer(ABC):
    """A step's result may depend only on its number, on `state`, and on torch's generator.

    The loop seeds that generator anew for each step, which is what makes resuming exact.
    """

    model: Any
    tokenizer: Any
    optimizer: torch.optim.Optimizer
    steps: int
    contents: dict[str, str]  # a digest of each source, by its option's name
    held_out: dict[str, bytes]  # files for the run's folder
    milestones: Collection[int] = ()  # steps that get a checkpoint whatever the schedule

    def __init__(self, recipe: TrainingOptions, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.remarks: list[str] = []  # for the loop to print

    @abstractmethod
    def step(self, done: int) -> Logs:
        """Take the step that follows `done` others. The logs must hold `loss` and `tokens`."""

    @abstractmethod
    def validate(self) -> Logs:
        """Empty if there is no validation data."""

    def state(self) -> dict[str, Any]:
        """Tensors and what JSON can hold. They are not copies."""
        return {"weights": weights_of(self.model), "optimizer": self.optimizer.state_dict()}

    def restore(self, state: dict[str, Any], done: int) -> None:
        load_weights(self.model, state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])

    def save(self, folder: Path, done: int) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def precision(self) -> AbstractContextManager[Any]:
        """With no cache, whose copies of the weights would outlive an optimizer step."""
        return torch.autocast(self.device.type, torch.bfloat16, self.recipe.autocast, cache_enabled=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        weights = list(self.model.parameters())
        return [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": self.recipe.weight_decay},
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
        ]

    def adamw(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameter_groups(), betas=self.recipe.betas, fused=True)

    def update(self, loss: Tensor, rate: float) -> Logs:
        """The weights are left alone if the loss or its gradient is not finite."""
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.max_grad_norm or math.inf)
        if not (loss.isfinite() and norm.isfinite()):
            raise Diverged
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"loss": loss.item(), "learning_rate": rate, "gradient_norm": norm.item()}

    def warmth(self, done: int) -> float:
        return min(1, (done + 1) / max(1, self.recipe.warmup_steps))

    def cosine(self, done: int, steps: int) -> float:
        """The learning rate, from the warm-up down to zero after `steps`."""
        warm = self.recipe.warmup_steps
        through = max(0, done - warm) / max(1, steps - warm)
        return self.recipe.learning_rate * self.warmth(done) * (1 + math.cos(math.pi * through)) / 2


def epoch_order(count: int, batch_size: int, done: int, seed: list[int]) -> np.ndarray:
    """The batch after `done` others. Each epoch takes every item once, in an order of its own."""
    epochs, places = np.divmod(np.arange(done * batch_size, (done + 1) * batch_size), count)
    batch = []
    for epoch in np.unique(epochs):
        order = np.random.default_rng([*seed, 1 + epoch]).permutation(count)
        batch.append(order[places[epochs == epoch]])
    return np.concatenate(batch)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """A tied weight comes once."""
    return {name: weight.detach() for name, weight in model.named_parameters()}


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    for name, weight in weights_of(model).items():
        weight.copy_(weights[name])


class Split(NamedTuple):
    """Every item is in exactly one part."""

    train: slice
    validation: slice
    test: slice

    @classmethod
    def of(cls, count: int, weights: Sequence[float], noun: str) -> "Split":
        ends = list(accumulate(round(weight / sum(weights) * count) for weight in weights))
        # The rounded sizes may not add up, so every end moves by the difference.
        ends = [max(0, end - ends[-1] + count) for end in ends]
        split = cls(*(slice(start, stop) for start, stop in pairwise([0, *ends])))
        for name, part, weight in zip(cls._fields, split, weights, strict=True):
            if weight and part.start == part.stop:
                problem = f"With {counted(count, noun)}, split={tuple(weights)} leaves the {name} part empty."
                if name == "train":
                    raise InputError(f"{problem} Give more data, or that part more weight.")
                warn(problem)
        return split

    @property
    def held_out(self) -> dict[str, slice]:
        parts = {"validation": self.validation, "test": self.test}
        return {name: part for name, part in parts.items() if part.start < part.stop}
