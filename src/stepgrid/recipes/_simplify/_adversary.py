"""Training the discriminator, afresh each time that enough texts have gathered."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from stepgrid.measures.simplification import Discriminator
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
