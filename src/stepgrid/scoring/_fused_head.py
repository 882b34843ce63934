"""A linear head and its softmax as one compiled kernel, for float32 on a CPU that has a C compiler."""

import ctypes
import math
import os
import shlex
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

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
_NO_WORD = -1e30  # The logit of a word that only fills a block. Two infinities could not be subtracted.


class Summary(NamedTuple):
    """Of each position's softmax, in bits."""

    peaks: Tensor  # The largest logit.
    log_sums: Tensor  # log2 of the sum of 2 ** (logit - peak).
    argmaxes: Tensor
    gaps: Tensor  # The expected lead of its logits over another head's, if there was one.


class _Head(ctypes.Structure):
    """As in the C file."""

    _fields_ = (
        *(
            (name, ctypes.c_void_p)
            for name in ("hidden", "weight", "bias", "peaks", "sums", "argmaxes", "gaps")
        ),
        ("features", ctypes.c_int64),
    )


class FusedSoftmax:
    """It does what `BlockSoftmax` does."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """It keeps a copy in bits and centred, as `in_blocks` does, and filled up to whole blocks."""
        self._words, features = weight.shape
        self._weight = weight.new_zeros((math.ceil(self._words / _BLOCK) * _BLOCK, features))
        torch.sub(weight, weight.mean(0), out=self._weight[: self._words]).mul_(BITS_PER_NAT)
        self._bias = weight.new_full((len(self._weight),), _NO_WORD)
        self._bias[: self._words] = 0 if bias is None else bias * BITS_PER_NAT

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self._weight[: self._words], self._bias[: self._words])

    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        at = torch.as_tensor(positions)
        summary = Summary(*(values[at] for values in self.summarise(hidden)))
        return self.pick_given(summary, hidden[at], torch.as_tensor(targets))

    def pick_given(self, summary: Summary, hidden: Tensor, words: Tensor) -> Picks:
        """One word for each position, whose softmax has been summarised."""
        logits = torch.linalg.vecdot(hidden, self._weight[words]) + self._bias[words]
        peaks, is_argmax = summary.peaks, summary.argmaxes == words
        # The two sums of products round differently, and no word may come out above the peak.
        return Picks(torch.where(is_argmax, peaks, logits.minimum(peaks)), peaks, summary.log_sums, is_argmax)

    def argmax(self, hidden: Tensor) -> Tensor:
        summary = self.summarise(hidden)
        return torch.where(summary.log_sums.isfinite(), summary.argmaxes, -1)

    def summarise(self, hidden: Tensor) -> Summary:
        return self._run_kernel([(self, hidden)])[0]

    def compare(self, hidden: Tensor, other: "FusedSoftmax", other_hidden: Tensor) -> list[Summary]:
        """This head's summary, and that of another over the same positions and words, which has the gaps."""
        assert self._words == other._words and len(hidden) == len(other_hidden)
        return self._run_kernel([(self, hidden), (other, other_hidden)])

    def _run_kernel(self, heads: list[tuple["FusedSoftmax", Tensor]]) -> list[Summary]:
        kernel, count = _kernel(), len(heads[0][1])
        assert kernel
        size, threads, blocks = kernel.panel_size(), torch.get_num_threads(), len(self._weight) // _BLOCK
        n_panels = math.ceil(count / size)
        segment_blocks = max(
            1, min(blocks, blocks * math.ceil(n_panels / _PANELS) // (_PIECES_PER_THREAD * threads))
        )
        shape = math.ceil(blocks / segment_blocks), n_panels * size  # [segment, position]
        tensors = [head._tensors(hidden, size, shape) for head, hidden in heads]
        first, *second = (_Head(*(each.data_ptr() for each in own), own[1].shape[1]) for own in tensors)
        kernel.summarise(
            ctypes.byref(first),
            ctypes.byref(second[0]) if second else None,
            *map(ctypes.c_int64, (n_panels, len(self._weight), segment_blocks * _BLOCK)),
            threads,
        )
        return [_over_segments(*(values[:, :count] for values in own[3:])) for own in tensors]

    def _tensors(self, hidden: Tensor, panel_size: int, shape: tuple[int, int]) -> list[Tensor]:
        """All that `_Head` points to, in its order."""
        count, features = hidden.shape
        assert hidden.dtype == torch.float32 and features == self._weight.shape[1]
        whole_panels = nn.functional.pad(hidden, (0, 0, 0, -count % panel_size))
        panels = whole_panels.reshape(-1, panel_size, features).mT.contiguous()
        peaks, sums, gaps = (hidden.new_empty(shape) for _ in range(3))
        return [panels, self._weight, self._bias, peaks, sums, torch.empty(shape, dtype=torch.int32), gaps]


def _over_segments(peaks: Tensor, sums: Tensor, argmaxes: Tensor, gaps: Tensor) -> Summary:
    peak, best_segment = peaks.max(0, keepdim=True)  # It takes the first of equals.
    scales = (peaks - peak).exp2()
    total = (sums * scales).sum(0)
    return Summary(
        peak[0], total.log2(), argmaxes.gather(0, best_segment)[0].long(), (gaps * scales).sum(0) / total
    )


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
