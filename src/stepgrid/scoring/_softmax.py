"""From hidden states to chosen words' probabilities, without ever holding all of the logits.

Logits are kept in bits, not nats, because exp2 is several times faster than exp.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepgrid._support import release_free_memory
from stepgrid.scoring._batch_limits import BatchLimits, to_device
from stepgrid.scoring.plan import Floats, Ints

BITS_PER_NAT = 1 / math.log(2)

Linear = Callable[[Tensor], Tensor]


class Picks(NamedTuple):
    """One value of each for every prediction. They stay on the device, so that nothing waits for it."""

    logits: Tensor  # Of the chosen word.
    peaks: Tensor  # The largest logit at its position.
    log_sums: Tensor  # log2 of the sum of 2 ** (logit - peak) over all words.
    is_argmax: Tensor

    def logprobs(self) -> Tensor:
        """In nats."""
        return (self.logits.double() - self.peaks - self.log_sums) / BITS_PER_NAT

    def for_comparison(self) -> Floats:
        """The log-probability of each chosen word, and then that of each likeliest word.

        A word that is said to be the likeliest has that word's value, so a wrong claim shows as a gap.
        """
        return torch.cat([self.logprobs(), -self.log_sums.double() / BITS_PER_NAT]).cpu().numpy()

    @classmethod
    def joined_on_cpu(cls, parts: Sequence["Picks"]) -> "Picks":
        """This waits for the device."""
        return cls(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))


class Softmax(ABC):
    """A head and its softmax. `hidden` is [position, feature]."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """[position, word], in bits and in float32. They may all be shifted alike."""

    @abstractmethod
    def argmax(self, hidden: Tensor) -> Tensor:
        """Each position's likeliest word, or -1 where its logits are not finite."""

    @abstractmethod
    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        """One prediction for each pair of a position and a word."""


class Summary(NamedTuple):
    """Of each position's softmax, in bits."""

    peaks: Tensor  # The largest logit.
    log_sums: Tensor  # log2 of the sum of 2 ** (logit - peak).
    argmaxes: Tensor

    @classmethod
    def of_segments(cls, peaks: Tensor, sums: Tensor, argmaxes: Tensor) -> "Summary":
        """From [segment, position], where each segment is a run of words."""
        peak, best_segment = peaks.max(0, keepdim=True)  # It takes the first of equals.
        total = (sums * (peaks - peak).exp2()).sum(0)
        return cls(peak[0], total.log2(), argmaxes.gather(0, best_segment)[0].long())


class SummarisingSoftmax(Softmax):
    """One kernel goes through the vocabulary, and keeps only a running maximum and sum."""

    @abstractmethod
    def summarise(self, hidden: Tensor) -> Summary: ...

    @abstractmethod
    def logits_of(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Of one word at each position."""

    def argmax(self, hidden: Tensor) -> Tensor:
        summary = self.summarise(hidden)
        return torch.where(summary.log_sums.isfinite(), summary.argmaxes, -1)

    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        at, words = to_device(np.stack([positions, targets]).astype(np.int64), hidden.device)
        summary = Summary(*(values[at] for values in self.summarise(hidden)))
        return self.pick_given(summary, hidden[at], words)

    def pick_given(self, summary: Summary, hidden: Tensor, words: Tensor) -> Picks:
        """One word for each position, whose softmax has been summarised."""
        logits, peaks, is_argmax = self.logits_of(hidden, words), summary.peaks, summary.argmaxes == words
        # The two sums of products round differently, and no word may come out above the peak.
        return Picks(torch.where(is_argmax, peaks, logits.minimum(peaks)), peaks, summary.log_sums, is_argmax)


class BlockSoftmax(Softmax):
    """Makes the logits for one block of positions and words at a time."""

    def __init__(self, blocks: Sequence[Linear], columns: int, limits: BatchLimits) -> None:
        """Each block turns hidden states into the logits of the next `columns` words."""
        self._blocks, self._columns, self._limits = blocks, columns, limits

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.cat([block(hidden).float() for block in self._blocks], 1)

    def argmax(self, hidden: Tensor) -> Tensor:
        bests = [block(hidden).float().max(1) for block in self._blocks]
        peaks, block = torch.stack([best.values for best in bests]).max(0)
        column = torch.stack([best.indices for best in bests]).gather(0, block[None])[0]
        return torch.where(peaks.isfinite(), block * self._columns + column, -1)

    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        n_blocks = len(self._blocks)
        # A head that gives the whole vocabulary at once gets fewer positions at a time.
        most = max(16, self._limits.block_rows * min(1, 16 * self._limits.block_columns / self._columns))
        n_tiles = math.ceil(len(hidden) / most)
        tiles = pad_rows(hidden, n_tiles).chunk(n_tiles)
        size = len(tiles[0])
        # Sort the predictions by the block of logits that holds them.
        block_of = targets // self._columns
        slot = positions // size * n_blocks + block_of
        order = np.argsort(slot, kind="stable")
        bounds = np.searchsorted(slot[order], np.arange(len(tiles) * n_blocks + 1)).tolist()
        indices = [(positions % size)[order], (targets % self._columns)[order], np.argsort(order)]
        rows, columns, restore, block_of_, positions_ = to_device(
            np.stack([*indices, block_of, positions]), hidden.device
        )

        chosen, argmaxes, normalisers, best_blocks = [], [], [], []
        for t, tile in enumerate(tiles):
            peaks, sums = [], []
            for b, block in enumerate(self._blocks):
                logits = block(tile).float()  # [position, word]
                start, stop = bounds[t * n_blocks + b : t * n_blocks + b + 2]
                if start < stop:
                    wanted = logits.index_select(0, rows[start:stop])
                    chosen.append(wanted.gather(1, columns[start:stop, None]))
                    argmaxes.append(wanted.max(1).indices)
                peaks.append(logits.amax(1, keepdim=True))
                sums.append(logits.sub_(peaks[-1]).exp2_().sum(1, keepdim=True))
            block_peaks = torch.cat(peaks, 1)  # [position, block]
            peak, best_block = block_peaks.max(1, keepdim=True)
            total = (torch.cat(sums, 1) * (block_peaks - peak).exp2()).sum(1, keepdim=True)
            normalisers.append(torch.cat([peak, total.log2()], 1))
            best_blocks.append(best_block)

        peak, log_sum = torch.cat(normalisers)[positions_].unbind(1)
        # Both maxima take the first of equals, as a plain argmax does.
        is_first = (torch.cat(argmaxes) == columns)[restore]
        is_first &= torch.cat(best_blocks)[positions_, 0] == block_of_
        return Picks(torch.cat(chosen)[restore, 0], peak, log_sum, is_first)


def in_blocks(
    weight: Tensor,
    bias: Tensor | None,
    limits: BatchLimits,
    linear: Callable[[Tensor, Tensor | None], Linear],
    *,
    keeps_blocks: bool = True,
) -> BlockSoftmax:
    """For a linear head. Unless it keeps a copy of its blocks, it makes each again for every use."""
    size = limits.block_columns
    parts = [slice(start, start + size) for start in range(0, len(weight), size)]
    mean = sum(weight[words].sum(0, dtype=torch.float32) for words in parts) / len(weight)

    def block(words: slice) -> Linear:
        bias_in_bits = None if bias is None else bias[words] * BITS_PER_NAT
        return linear(centred(weight[words], mean).to(weight.dtype), bias_in_bits)

    def apply_afresh(words: slice, hidden: Tensor) -> Tensor:
        if hidden.is_cpu:  # Each block would leave a hole in the heap, until they came to a whole head.
            release_free_memory()
        return block(words)(hidden)

    blocks = [block(words) if keeps_blocks else partial(apply_afresh, words) for words in parts]
    return BlockSoftmax(blocks, size, limits)


def centred(rows: Tensor, mean: Tensor | float) -> Tensor:
    """Rows of a head's weight, in bits and without its mean row.

    Softmax ignores a shift common to all words. Removing it keeps logits small, and so precise, in models
    where they drift into the thousands.
    """
    return (rows - mean).mul_(BITS_PER_NAT)


def pad_rows(x: Tensor, parts: int = 1) -> Tensor:
    """Add rows of zeros until each of `parts` equal parts has one of at most 8 heights per doubling.

    oneDNN compiles a kernel for every shape that it meets, which takes 1 ms and keeps 1 MB.
    """
    height = -(-len(x) // parts)
    step = 1 if height <= 32 else max(32, 1 << (height.bit_length() - 4))
    extra = -(-height // step) * step * parts - len(x)
    return torch.cat([x, x.new_zeros((extra, x.shape[1]))]) if extra else x
