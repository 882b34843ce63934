"""No shortcut is taken until it has given, on this architecture, what a plain forward pass gives."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from stepgrid.scoring._kernels import fast_inference


class Confirmations:
    """The shortcuts that have proved exact. A failure is not kept, since it may lie with the weights."""

    def __init__(self) -> None:
        self._confirmed: set[Hashable] = set()

    def holds(self, model: Any, shortcut: Hashable, check: Callable[[], bool]) -> bool:
        traits = type(model), getattr(model.config, "_attn_implementation", None), model.dtype, model.device
        key = shortcut, model.config.to_json_string(), *map(str, traits)
        if key not in self._confirmed:
            try:
                with fast_inference(model):
                    if not check():
                        return False
            except Exception:  # Models reject unusual inputs in all manner of ways.
                return False
            self._confirmed.add(key)
        return True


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
