"""How much work to do at once on a device, sending it there, and doing less when memory runs out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring.plan import Ints

_BYTES_FOR_A_FEATURE = 128  # Of each token, at the widest point of a layer.
_FEWEST_TOKENS = 128


@dataclass
class BatchLimits:
    rows: int | None  # the user's batch size
    tokens: int  # in one forward pass, padding included
    padding: int  # tokens of padding that cost as much as another pass
    cached_tokens: int  # in one batch of generation
    block_rows: int  # a block of logits is block_rows x block_columns
    block_columns: int
    alone_past: float = math.inf  # a wider row shares its forward pass with no other
    has_run_out: bool = False
    _is_retrying: bool = False

    @classmethod
    def suited_to(
        cls, device: torch.device, batch_size: int | None, features: int = 128, memory: int | None = None
    ) -> "BatchLimits":
        """On a CPU, activations and blocks should stay in cache; a GPU must be kept busy."""
        is_cpu = device.type == "cpu"
        # A narrow model takes more tokens at once.
        narrowness = min(4, max(1, (128 if is_cpu else 512) // features))
        limits = cls(
            rows=batch_size,
            tokens=narrowness * (2048 if is_cpu else 32_768),
            padding=160 if is_cpu else 4096,
            cached_tokens=18_432 * min(3, max(1, 384 // features)) if is_cpu else 131_072,
            block_rows=1536 if is_cpu else 4096,
            block_columns=512 if is_cpu else 16_384,
        )
        if memory is not None:
            fitting = memory // (_BYTES_FOR_A_FEATURE * features)
            limits.tokens = min(limits.tokens, max(_FEWEST_TOKENS, fitting))
        return limits

    def take(self, widths: Ints) -> int:
        """How many of these rows, widest first, go in the next forward pass."""
        widths = widths[: self.count(int(widths[0]), self.tokens)]
        return int(((widths[0] - widths).cumsum() <= self.padding).sum())

    def count(self, width: int, tokens: int) -> int:
        return 1 if width > self.alone_past else max(1, min(tokens // width, self.rows or tokens))

    @contextmanager
    def halving_if_out_of_memory(self) -> Iterator[None]:
        """A block that runs out of memory ends early, with no error. Its caller's loop must try it again."""
        if self._is_retrying:  # Only now are the failed block's tensors free of its traceback.
            torch.cuda.empty_cache()
            self._is_retrying = False
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            error.__traceback__ = None  # Python 3.12 would keep its frames, and so the batch, in a cycle.
            if self.tokens == self.cached_tokens == 1:
                raise RunError(
                    "Out of memory even with one sequence at a time. "
                    "Use a device with more memory, or dtype='bfloat16', or give a memory_budget."
                ) from None
            self.has_run_out = self._is_retrying = True
            self.tokens = max(1, self.tokens // 2)
            self.cached_tokens = max(1, self.cached_tokens // 2)
            self.block_rows = max(16, self.block_rows // 2)


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return any(sign in str(error) for sign in signs)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy from ordinary memory would first wait for all the work that a GPU has been given."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
