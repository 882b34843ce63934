"""Sampling many rows at once, each to just the token that transformers gives it alone with its seed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import generation


@dataclass(frozen=True)
class Sampler:
    """The defaults are those of transformers."""

    temperature: float | None = 1.0
    top_k: int | None = 50
    top_p: float | None = 1.0
    min_p: float | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Sampler":
        return cls(**{name: options[name] for name in cls.__dataclass_fields__ if name in options})

    def probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Of each row's candidates, and the words that those are."""
        words = torch.arange(logits.shape[1], device=logits.device).expand_as(logits)
        if self.top_k and self.top_k < logits.shape[1]:
            best = logits.topk(self.top_k + 1)
            if not (best.values[:, -1] == best.values[:, -2]).any():  # Whatever ties for last place is kept.
                logits, words = best
        for warper in self._warpers():
            logits = warper(None, logits)
        return logits.softmax(-1), words

    def draw(self, logits: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
        """As `torch.multinomial` does: each word draws a waiting time, and the first to arrive is chosen."""
        probabilities, words = self.probabilities(logits)
        times = torch.empty_like(logits)

        def fill(row: int) -> None:
            with torch.inference_mode():
                times[row].exponential_(generator=generators[row])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # On a CPU, this is most of the work.
            list((pool.map if logits.is_cpu else map)(fill, range(len(generators))))
        chosen = words.gather(1, (probabilities / times.gather(1, words)).argmax(1, keepdim=True))[:, 0]
        return torch.where(logits.amax(1).isfinite(), chosen, -1)

    def _warpers(self) -> list[Any]:
        warpers: list[Any] = []
        if self.temperature not in (None, 1):
            warpers.append(generation.TemperatureLogitsWarper(self.temperature))
        if self.top_k:
            warpers.append(generation.TopKLogitsWarper(self.top_k))
        if self.top_p is not None and self.top_p < 1:
            warpers.append(generation.TopPLogitsWarper(self.top_p))
        if self.min_p is not None:
            warpers.append(generation.MinPLogitsWarper(self.min_p))
        return warpers
