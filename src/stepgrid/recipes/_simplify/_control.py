"""What steers k-SCST: its loss, the temperature, and the way back from a collapse."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from torch import Tensor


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
