"""Checks on a scorer: shortcuts against a plain pass, back ends against the reference, and broken models.

Whatever a guarded back end scores, `reference` scores a sample of it again. Here is how that sample is
chosen, and how far apart the two may be.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid._support import logger, reason
from stepgrid.errors import InputError, RunError
from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring.backends import Backend
from stepgrid.scoring.plan import Floats, Ints

_SAMPLED_TOKENS, _SAMPLED_SHARE, _MOST_ROWS = 1024, 1 / 100, 32
_ALWAYS_ROUNDING = 2e-5  # In nats for a token, as a root mean square.
_MARGIN = 10  # One half-precision product in place of two errs by 30 to 600 times float32's rounding.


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


class NotFiniteError(RunError):
    """A model gave NaN or infinite scores."""


class MismatchError(RunError):
    """A back end differs from the reference by more than rounding."""


def sample_of_rows(widths: Ints, batches: Sequence[slice]) -> Ints:
    """In order. A kernel is likeliest to fail at the far end of the largest batch, or in the widest row."""
    largest = max(batches, key=lambda rows: (rows.stop - rows.start) * int(widths[rows.start]))
    tokens = max(_SAMPLED_TOKENS, _SAMPLED_SHARE * widths.sum())
    count = int(np.clip(tokens // widths.max(), 2, _MOST_ROWS))
    spread = np.linspace(len(widths) - 1, 0, count).round().astype(int).tolist()
    by_priority = dict.fromkeys([largest.stop - 1, int(widths.argmax()), *spread])
    return np.sort(list(by_priority)[:count])


def require_agreement(found: Floats, expected: Floats, rounded_otherwise: Callable[[], Floats]) -> None:
    """Of log-probabilities. `rounded_otherwise` gives those of the reference when it rounds differently.

    No fixed tolerance would do: float32 is good to 1e-6 at one step of a run, and only to 1e-3 at another.
    """
    error = _distance(found, expected)
    if error <= _ALWAYS_ROUNDING:
        return
    rounding = _distance(rounded_otherwise(), expected)
    if not error <= _MARGIN * rounding:
        raise MismatchError(
            f"It differs from the reference by {error:.1e} nats a token, "
            f"where rounding explains {rounding:.1e}."
        )


def _distance(one: Floats, other: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(one - other))))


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
