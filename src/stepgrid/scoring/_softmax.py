"""From hidden states to chosen words' probabilities, without ever holding all of the logits.

Logits are kept in bits, not nats, because exp2 is several times faster than exp.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._budget import Budget
from stepgrid.scoring._kernels import Linear, linear, pad_rows
from stepgrid.scoring._plan import Bools, Floats, Ints
from stepgrid.scoring._transfer import to_device

BITS_PER_NAT = 1 / math.log(2)


class Picks(NamedTuple):
    """One value of each for every prediction. They stay on the device, so that nothing waits for it."""

    logits: Tensor  # Of the chosen word.
    peaks: Tensor  # The largest logit at its position.
    log_sums: Tensor  # log2 of the sum of 2 ** (logit - peak) over all words.
    is_argmax: Tensor

    def logprobs(self) -> Tensor:
        """In nats."""
        return (self.logits.double() - self.peaks - self.log_sums) / BITS_PER_NAT


def read_picks(parts: Sequence[Picks]) -> tuple[Floats, Bools]:
    """Wait for the device. Gives each prediction's log-probability in nats, and whether it is the argmax."""
    picks = Picks(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))
    return picks.logprobs().numpy(), picks.is_argmax.numpy()


class BlockSoftmax:
    """Makes the logits for one block of positions and words at a time."""

    def __init__(self, blocks: Sequence[Linear], columns: int, budget: Budget) -> None:
        """Each block turns hidden states into the logits of the next `columns` words."""
        self._blocks, self._columns, self._budget = blocks, columns, budget

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.cat([block(hidden).float() for block in self._blocks], 1)

    def argmax(self, hidden: Tensor) -> Tensor:
        """Each position's likeliest word, or -1 where its logits are not finite."""
        bests = [block(hidden).float().max(1) for block in self._blocks]
        peaks, block = torch.stack([best.values for best in bests]).max(0)
        column = torch.stack([best.indices for best in bests]).gather(0, block[None])[0]
        return torch.where(peaks.isfinite(), block * self._columns + column, -1)

    def pick(self, hidden: Tensor, positions: Ints, targets: Ints) -> Picks:
        n_blocks = len(self._blocks)
        # A head that gives the whole vocabulary at once gets fewer positions at a time.
        most = max(16, self._budget.block_rows * min(1, 16 * self._budget.block_columns / self._columns))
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


def in_blocks(weight: Tensor, bias: Tensor | None, budget: Budget) -> BlockSoftmax:
    """For a linear head."""
    # Softmax ignores a shift common to all words. Removing the mean word keeps logits small,
    # and so precise, in models where they drift into the thousands.
    mean = weight.mean(0, dtype=torch.float32)

    def in_bits(words: slice) -> tuple[Tensor, Tensor | None]:
        centred = (weight[words] - mean).mul_(BITS_PER_NAT).to(weight.dtype)
        return centred, None if bias is None else bias[words] * BITS_PER_NAT

    size = budget.block_columns
    blocks = [linear(*in_bits(slice(start, start + size))) for start in range(0, len(weight), size)]
    return BlockSoftmax(blocks, size, budget)
