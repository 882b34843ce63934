"""Sampling with one random number for each token.

The words' probabilities are laid end to end, in the order of their ids, and the number points at one of
them. A prompt's numbers depend only on the seed and on its place in the list, so no batch or device
changes them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import generation

_BLOCK = 64  # Words.


@dataclass(frozen=True)
class Sampler:
    """The options, their defaults and their order are those of transformers."""

    temperature: float | None = 1.0
    top_h: float | None = None
    top_k: int | None = 50
    top_p: float | None = 1.0
    min_p: float | None = None
    typical_p: float | None = 1.0
    epsilon_cutoff: float | None = 0.0
    eta_cutoff: float | None = 0.0

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Sampler":
        return cls(**{name: options[name] for name in cls.__dataclass_fields__ if name in options})

    def probabilities(self, logits: Tensor) -> Tensor:
        for warper in self._warpers(logits.device):
            logits = warper(None, logits)
        return logits.softmax(-1)

    def draw(self, logits: Tensor, numbers: Tensor, *, may_wait: bool = True) -> Tensor:
        """A word for each row of logits and each number, or -1 where the logits are not finite.

        If it may wait for the device, it leaves out early the words that cannot be chosen.
        """
        is_finite = logits.amax(1).isfinite()
        words = self._candidates(logits) if may_wait else None
        probabilities = self.probabilities(logits if words is None else logits.gather(1, words))
        # A parallel sum can rise by rounding at a word that has no chance.
        ends = probabilities.cumsum(1).masked_fill_(probabilities == 0, -1)
        is_reached = ends >= numbers[:, None] * ends.amax(1, keepdim=True)
        chosen = is_reached.byte().argmax(1, keepdim=True)
        return torch.where(is_finite, (chosen if words is None else words.gather(1, chosen))[:, 0], -1)

    def _candidates(self, logits: Tensor) -> Tensor | None:
        """Each row's best words, by id. None if any may be chosen, as when many tie for the last place."""
        if not self.top_k or self.top_h is not None or self.top_k >= logits.shape[1]:
            return None
        values, words = _best(logits, self.top_k + 1)
        return None if (values[:, -1] == values[:, -2]).any() else words.sort(1).values

    def _warpers(self, device: torch.device) -> list[Any]:
        warpers: list[Any] = []
        if self.temperature not in (None, 1):
            warpers.append(generation.TemperatureLogitsWarper(self.temperature))
        if self.top_h is not None:
            warpers.append(generation.TopHLogitsWarper(self.top_h))
        if self.top_k:
            warpers.append(generation.TopKLogitsWarper(self.top_k))
        if self.top_p is not None and self.top_p < 1:
            warpers.append(generation.TopPLogitsWarper(self.top_p))
        if self.min_p is not None:
            warpers.append(generation.MinPLogitsWarper(self.min_p))
        if self.typical_p is not None and self.typical_p < 1:
            warpers.append(generation.TypicalLogitsWarper(self.typical_p))
        if 0 < (self.epsilon_cutoff or 0) < 1:
            warpers.append(generation.EpsilonLogitsWarper(self.epsilon_cutoff))
        if 0 < (self.eta_cutoff or 0) < 1:
            warpers.append(generation.EtaLogitsWarper(self.eta_cutoff, device=device))
        return warpers


def random_numbers(seed: int, prompt_number: int, count: int) -> np.ndarray:
    """One for each token that may follow the prompt."""
    return np.random.default_rng([seed % 2**64, prompt_number]).random(count, dtype=np.float32)


def _best(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, which is slow on long rows. The best words all lie in the blocks with the best maxima."""
    n_blocks = logits.shape[1] // _BLOCK
    if n_blocks < 4 * count:
        return logits.topk(count)
    maxima = logits[:, : n_blocks * _BLOCK].unflatten(1, (n_blocks, _BLOCK)).amax(2)
    starts = maxima.topk(count, sorted=False).indices * _BLOCK
    in_blocks = (starts[:, :, None] + torch.arange(_BLOCK, device=logits.device)).flatten(1)
    left_over = torch.arange(n_blocks * _BLOCK, logits.shape[1], device=logits.device)
    words = torch.cat([in_blocks, left_over.expand(len(logits), -1)], 1)
    values, places = logits.gather(1, words).topk(count)
    return values, words.gather(1, places)
