"""No shortcut is taken until it has given, on this architecture, what a plain forward pass gives."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring._plan import Ints
from stepgrid.scoring.backends import Backend


class Confirmations:
    """The shortcuts that have proved exact. A failure is not kept, since it may lie with the weights."""

    def __init__(self) -> None:
        self._confirmed: set[Hashable] = set()

    def holds(self, model: Any, shortcut: Hashable, check: Callable[[], bool]) -> bool:
        traits = type(model), getattr(model.config, "_attn_implementation", None), model.dtype, model.device
        key = shortcut, model.config.to_json_string(), *map(str, traits)
        if key not in self._confirmed:
            try:
                with probing(model):
                    if not check():
                        return False
            except Exception:  # Models reject unusual inputs in all manner of ways.
                return False
            self._confirmed.add(key)
        return True


def probing(model: Any) -> AbstractContextManager[None]:
    """A shortcut is a matter of the architecture, so it is tried on plain kernels, and never mixed."""
    return Backend(model.device).running(model)


def is_only_rounding(
    found: Tensor, expected: Tensor, mistaken: Tensor, dtype: torch.dtype, margin: int = 1000
) -> bool:
    """Whether `found` is far nearer to `expected` than the outcome of a real mistake is.

    No fixed tolerance would do, since an untrained model hardly reacts to its context.
    """
    if found.shape != expected.shape:
        return False
    error, mistake = (float((other.float() - expected.float()).norm()) for other in (found, mistaken))
    return (margin if dtype.itemsize >= 4 else 10) * error <= mistake


def ordinary_ids(model: Any, shape: tuple[int, ...]) -> Ints:
    """For probes, which may raise an id by 1. Special tokens tend to be at either end of a vocabulary."""
    size = min(embedding_shape(model)[0], 1000)
    return np.random.default_rng(0).integers(size // 4, max(1, size - 1 - size // 4), size=shape)


def with_other_start(ids: Ints) -> Ints:
    """A real mistake, to compare a shortcut's error with: each row begins with another token."""
    return np.concatenate([ids[:, :1] + 1, ids[:, 1:]], axis=1)
