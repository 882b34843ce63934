"""What steers k-SCST: its discriminator, its loss, the temperature, and the way back from a collapse."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stepgrid.measures import Discriminator
from stepgrid.recipes._trainer import Diverged, load_weights, weights_of

_EPOCHS, _BATCH, _RATE = 3, 16, 1e-5


class Adversary:
    def __init__(self, encoder: Any, tokenizer: Any, texts: int) -> None:
        self._encoder, self._tokenizer, self._wanted = encoder, tokenizer, texts
        self._pool: dict[str, int] = {}  # 1 for a source
        self.trained: Discriminator | None = None

    def add(self, sources: Iterable[str], rewrites: Iterable[str]) -> float | None:
        """Call it after the texts were scored. If that leads to training, gives the held-out loss."""
        self._pool = dict.fromkeys(rewrites, 0) | self._pool | dict.fromkeys(sources, 1)
        if len(self._pool) < self._wanted or len(set(self._pool.values())) < 2:
            return None
        self.trained = self._fresh()
        loss = fit(self.trained, list(self._pool), list(self._pool.values()))
        self._pool = {}
        return loss

    def state(self) -> dict[str, Any]:
        return {"pool": self._pool, "weights": self.trained and weights_of(self.trained.model)}

    def restore(self, state: dict[str, Any]) -> None:
        self._pool = state["pool"]
        if state["weights"]:
            self.trained = self._fresh()
            load_weights(self.trained.model, state["weights"])

    def _fresh(self) -> Discriminator:
        return Discriminator(deepcopy(self._encoder), self._tokenizer)


def fit(discriminator: Discriminator, texts: Sequence[str], labels: Sequence[int]) -> float:
    """Leaves the weights of the epoch with the lowest held-out loss, and returns that loss."""
    model = discriminator.model
    classes = torch.tensor(labels, device=model.device)
    weights = (len(classes) / 2 / classes.bincount(minlength=2))[classes]  # each class counts the same

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        logits = discriminator.logits([texts[row] for row in rows])
        return (weights[rows] * cross_entropy(logits, classes[rows], reduction="none")).sum()

    order, held = torch.randperm(len(texts)), min(100, max(1, len(texts) // 10))
    held_out, train = order[:held], order[held:]
    optimizer = torch.optim.AdamW(model.parameters(), lr=_RATE, fused=True)
    best_loss, best = float("inf"), None
    for _ in range(_EPOCHS):
        model.train()
        for rows in train[torch.randperm(len(train))].split(_BATCH):
            (loss_of(rows) / len(rows)).backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            loss = float(sum(map(loss_of, held_out.split(_BATCH))) / weights[held_out].sum())
        if loss < best_loss:
            best_loss, best = loss, deepcopy(weights_of(model))
    if best is None:
        raise Diverged
    load_weights(model, best)
    return best_loss


def k_scst_loss(rewards: Tensor, log_probabilities: Tensor) -> Tensor:
    """Both are [paragraph, sample]. A paragraph's baseline is the mean reward of its own samples."""
    return ((rewards.mean(-1, keepdim=True) - rewards) * log_probabilities).mean()


def next_temperature(temperature: float, distinct: float, most: float) -> float:
    """`distinct` is the share of samples that differ. Alike ones have nothing to teach."""
    return min(most, max(1.0, round(temperature + (0.1 if distinct <= 0.7 else -0.1), 6)))


@dataclass
class Rollback:
    """Keeps the state with the best running mean of the reward. Time is counted in steps."""

    window: int
    every: int
    rewards: list[float] = field(default_factory=list)
    best: float | None = None
    snapshot: Any = None

    def observe(self, step: int, reward: float, state: Callable[[], Any]) -> Any:
        """The state to go back to, or None. `step` counts from 1."""
        self.rewards = [*self.rewards, reward][-self.window :]
        if not self.every or len(self.rewards) < self.window:
            return None
        mean = fmean(self.rewards)
        if self.best is None or mean > self.best:
            self.best, self.snapshot = mean, deepcopy(state())
        elif step % self.every == 0 and mean < self.best - 0.15 * abs(self.best):
            self.rewards = []  # they are of a model that is now gone
            return deepcopy(self.snapshot)
        return None
