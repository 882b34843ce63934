"""A linear head and its softmax as one compiled kernel, for float32 on a CPU that has a C compiler."""

import ctypes
import math
import os
import shlex
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stepgrid._support import logger
from stepgrid.scoring._budget import Budget
from stepgrid.scoring._measuring import rival_wins
from stepgrid.scoring._plan import Ints
from stepgrid.scoring._softmax import BITS_PER_NAT, Picks, in_blocks

_BLOCK, _PANELS = 96, 16  # As in the C file.
_PIECES_PER_THREAD = 8
_FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]


class FusedSoftmax:
    """It does what `BlockSoftmax` does."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """It keeps a copy in bits and centred, as `in_blocks` does, and filled up to whole blocks."""
        self._words, features = weight.shape
        self._weight = weight.new_zeros((math.ceil(self._words / _BLOCK) * _BLOCK, features))
        torch.sub(weight, weight.mean(0), out=self._weight[: self._words]).mul_(BITS_PER_NAT)
        self._bias = weight.new_full((len(self._weight),), -torch.inf)
        self._bias[: self._words] = 0 if bias is None else bias * BITS_PER_NAT

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self._weight[: self._words], self._bias[: self._words])

    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        at, words = torch.as_tensor(positions), torch.as_tensor(targets)
        peaks, log_sums, argmaxes = (values[at] for values in self._summarise(hidden))
        logits = torch.linalg.vecdot(hidden[at], self._weight[words]) + self._bias[words]
        is_argmax = argmaxes == words
        # The two sums of products round differently, and no word may come out above the peak.
        return Picks(torch.where(is_argmax, peaks, logits.minimum(peaks)), peaks, log_sums, is_argmax)

    def argmax(self, hidden: Tensor) -> Tensor:
        _, log_sums, argmaxes = self._summarise(hidden)
        return torch.where(log_sums.isfinite(), argmaxes, -1)

    def _summarise(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each position's largest logit, log2 of its sum of 2 ** (logit - peak), and its argmax."""
        kernel, (count, features) = _kernel(), hidden.shape
        assert kernel and hidden.dtype == torch.float32 and features == self._weight.shape[1]
        size = kernel.panel_size()
        panels = (
            nn.functional.pad(hidden, (0, 0, 0, -count % size)).reshape(-1, size, features).mT.contiguous()
        )
        threads, blocks = torch.get_num_threads(), len(self._weight) // _BLOCK
        segment_blocks = max(
            1, min(blocks, blocks * math.ceil(len(panels) / _PANELS) // (_PIECES_PER_THREAD * threads))
        )
        shape = math.ceil(blocks / segment_blocks), len(panels) * size  # [segment, position]
        peaks, sums, argmaxes = (
            hidden.new_empty(shape),
            hidden.new_empty(shape),
            torch.empty(shape, dtype=torch.int32),
        )
        kernel.summarise(
            *(
                ctypes.c_void_p(each.data_ptr())
                for each in (panels, self._weight, self._bias, peaks, sums, argmaxes)
            ),
            *map(ctypes.c_int64, (len(panels), features, len(self._weight), segment_blocks * _BLOCK)),
            threads,
        )
        peak, best_segment = peaks.max(0, keepdim=True)  # It takes the first of equals.
        log_sum = (sums * (peaks - peak).exp2()).sum(0).log2()
        return peak[0, :count], log_sum[:count], argmaxes.gather(0, best_segment)[0, :count].long()


def suits_fused_head(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and _is_the_faster(weight.shape[1])


@cache
def _is_the_faster(features: int) -> bool:
    """Also whether it compiles, and gives what PyTorch's own kernels give."""
    if not _kernel():
        return False
    chance = torch.Generator().manual_seed(0)
    hidden, weight = (torch.randn(rows, features, generator=chance) for rows in (500, 4000))
    arguments = hidden / features**0.5, np.arange(len(hidden)), np.arange(len(hidden))
    fused, in_parts = (
        FusedSoftmax(weight, None),
        in_blocks(weight, None, Budget.suited_to(weight.device, None)),
    )
    calls = partial(fused.pick, *arguments), partial(in_parts.pick, *arguments)
    agrees = all(
        torch.allclose(*pair, atol=1e-4) for pair in zip(calls[0]()[:3], calls[1]()[:3], strict=True)
    )
    return agrees and not rival_wins(f"head of {features}", lambda: calls)


@cache
def _kernel() -> ctypes.CDLL | None:
    """Compiling takes half a second. It is done in each process, since a cache may be shared with others."""
    source = Path(__file__).with_suffix(".c")
    try:
        with tempfile.TemporaryDirectory() as folder:
            command = [
                *shlex.split(os.environ.get("CC", "cc")),
                *_FLAGS,
                str(source),
                "-o",
                f"{folder}/head.so",
            ]
            subprocess.run(command, check=True, capture_output=True, timeout=60)
            return ctypes.CDLL(f"{folder}/head.so")
    except (OSError, subprocess.SubprocessError) as error:
        logger.debug("The fused head could not be compiled, so PyTorch's kernels are used. %s", error)
        return None
