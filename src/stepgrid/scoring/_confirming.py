"""No shortcut is taken until it has given, on the model at hand, what a plain forward pass gives."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid._support import logger, reason
from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring._plan import Ints
from stepgrid.scoring.backends import Backend


def is_confirmed(model: Any, shortcut: str, check: Callable[[], bool]) -> bool:
    """It says nothing of any other weights: where a layer starts at zero, every shortcut looks exact."""
    try:
        with probing(model):
            if check():
                return True
        why = "It gives other numbers than a plain pass."
    except Exception as error:  # Models reject unusual inputs in all manner of ways.
        why = reason(error)
    logger.debug("This %s model is run without %s. %s", model.config.model_type, shortcut, why)
    return False


def probing(model: Any) -> AbstractContextManager[None]:
    """A shortcut is tried on plain kernels, and never mixed, so that little rounding hides a mistake."""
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
