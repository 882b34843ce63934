"""A linear head and its softmax as one compiled kernel, for a CPU that has a C compiler."""

import ctypes
import math
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._softmax import BITS_PER_NAT, SummarisingSoftmax, Summary, in_blocks
from stepgrid.scoring.backends._autotune import compiled, rival_wins
from stepgrid.scoring.backends._onednn import linear
from stepgrid.scoring.backends._reference import as_if_half

_BLOCK, _PANELS = 96, 16  # As in the C file.
_PIECES_PER_THREAD = 8
_SOURCE = "_cpu_head.c"
_NO_WORD = -1e30  # The logit of a word that only fills a block. Two infinities could not be subtracted.


class _Head(ctypes.Structure):
    """As in the C file."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("hidden", "weight", "bias")),
        *((name, ctypes.c_void_p) for name in ("peaks", "sums", "argmaxes", "gaps")),
        ("features", ctypes.c_int64),
    )


class FusedSoftmax(SummarisingSoftmax):
    def __init__(self, weight: Tensor, bias: Tensor | None, *, is_mixed: bool = False) -> None:
        """It keeps a copy in float32, which is `centred` and filled up to whole blocks."""
        self._words, features = weight.shape
        self._is_mixed = is_mixed
        self._weight = torch.zeros((math.ceil(self._words / _BLOCK) * _BLOCK, features), dtype=torch.float32)
        real = self._weight[: self._words]
        torch.sub(weight, weight.mean(0, dtype=torch.float32), out=real).mul_(BITS_PER_NAT)
        for rows in real.split(4096) if is_mixed else ():
            rows.copy_(as_if_half(rows))
        self._bias = self._weight.new_full((len(self._weight),), _NO_WORD)
        self._bias[: self._words] = 0 if bias is None else bias.float() * BITS_PER_NAT
        self._multiply = linear(real, self._bias[: self._words])

    def logits(self, hidden: Tensor) -> Tensor:
        return self._multiply(self._as_input(hidden))

    def logits_of(self, hidden: Tensor, words: Tensor) -> Tensor:
        return torch.linalg.vecdot(self._as_input(hidden), self._weight[words]) + self._bias[words]

    def summarise(self, hidden: Tensor) -> Summary:
        [(*segments, _)] = self._run_kernel([(self, hidden)])
        return Summary.of_segments(*segments)

    def compare(
        self, hidden: Tensor, other: "FusedSoftmax", other_hidden: Tensor
    ) -> tuple[Summary, Summary, Tensor]:
        """The summaries of two heads over the same positions and words, and the other's expected lead."""
        assert self._words == other._words and len(hidden) == len(other_hidden)
        ours, (peaks, sums, argmaxes, leads) = self._run_kernel([(self, hidden), (other, other_hidden)])
        scales = (peaks - peaks.amax(0)).exp2()
        lead = (leads * scales).sum(0) / (sums * scales).sum(0)
        return Summary.of_segments(*ours[:3]), Summary.of_segments(peaks, sums, argmaxes), lead

    def _as_input(self, hidden: Tensor) -> Tensor:
        return as_if_half(hidden) if self._is_mixed else hidden.float()

    def _run_kernel(self, heads: list[tuple["FusedSoftmax", Tensor]]) -> list[list[Tensor]]:
        """Each head's peaks, sums, argmaxes and leads: [segment, position]."""
        kernel, count = compiled(_SOURCE), len(heads[0][1])
        assert kernel
        size, threads, blocks = kernel.panel_size(), torch.get_num_threads(), len(self._weight) // _BLOCK
        n_panels = math.ceil(count / size)
        n_runs = math.ceil(n_panels / _PANELS)
        segment_blocks = max(1, min(blocks, blocks * n_runs // (_PIECES_PER_THREAD * threads)))
        shape = math.ceil(blocks / segment_blocks), n_panels * size  # [segment, position]
        tensors = [head._tensors(head._as_input(hidden), size, shape) for head, hidden in heads]
        first, *second = (_Head(*map(Tensor.data_ptr, of_head), of_head[1].shape[1]) for of_head in tensors)
        kernel.summarise(
            ctypes.byref(first),
            ctypes.byref(second[0]) if second else None,
            *map(ctypes.c_int64, (n_panels, len(self._weight), segment_blocks * _BLOCK)),
            threads,
        )
        return [[values[:, :count] for values in of_head[3:]] for of_head in tensors]

    def _tensors(self, hidden: Tensor, panel_size: int, shape: tuple[int, int]) -> list[Tensor]:
        """All that `_Head` points to, in its order."""
        count, features = hidden.shape
        assert hidden.dtype == torch.float32 and features == self._weight.shape[1]
        whole_panels = nn.functional.pad(hidden, (0, 0, 0, -count % panel_size))
        panels = whole_panels.reshape(-1, panel_size, features).mT.contiguous()
        peaks, sums, gaps = (hidden.new_empty(shape) for _ in range(3))
        return [panels, self._weight, self._bias, peaks, sums, torch.empty(shape, dtype=torch.int32), gaps]


def suits_fused_head(weight: Tensor) -> bool:
    return weight.dtype != torch.float64 and _is_the_faster(weight.shape[1])


@cache
def _is_the_faster(features: int) -> bool:
    """Also whether it compiles, and gives what PyTorch's own kernels give."""
    if not compiled(_SOURCE):
        return False
    chance = torch.Generator().manual_seed(0)
    hidden, weight = (torch.randn(rows, features, generator=chance) for rows in (500, 4000))
    arguments = hidden / features**0.5, np.arange(len(hidden)), np.arange(len(hidden))
    fused = FusedSoftmax(weight, None)
    in_parts = in_blocks(weight, None, BatchLimits.suited_to(weight.device, None), linear)
    calls = partial(fused.pick, *arguments), partial(in_parts.pick, *arguments)
    found, expected = (call()[:3] for call in calls)
    agrees = all(torch.allclose(*pair, atol=1e-4) for pair in zip(found, expected, strict=True))
    return agrees and not rival_wins(f"head of {features}", lambda: calls)
