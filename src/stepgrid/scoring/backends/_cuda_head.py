"""A linear head and its softmax as one kernel on tensor cores. It writes no logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stepgrid.scoring._softmax import BITS_PER_NAT, SummarisingSoftmax, Summary, centred
from stepgrid.scoring.backends import _cuda_products
from stepgrid.scoring.backends._cuda_products import Halves, multiply, place_of_tile, split, tile_of_product

_TILES_IN_A_SEGMENT = 16  # Of words. One program goes through them all.
_WORDS_AT_ONCE = 16_384  # While the head is being centred.
_SAME_LOGIT = 0.05  # In bits, between two ways of summing it.


class SplitSoftmax(SummarisingSoftmax):
    def __init__(self, weight: Tensor, bias: Tensor | None, *, with_low: bool) -> None:
        """A centred head is no longer exact in half precision, so it takes all three products."""
        mean = weight.mean(0, dtype=torch.float32)
        parts = [split(centred(rows, mean), with_low=with_low) for rows in weight.split(_WORDS_AT_ONCE)]
        highs, lows, scales = zip(*parts, strict=True)
        self._weight = Halves(torch.cat(highs), torch.cat(lows) if with_low else None, torch.cat(scales))
        self._bias = None if bias is None else bias.float() * BITS_PER_NAT
        self._with_low = with_low

    def logits(self, hidden: Tensor) -> Tensor:
        return multiply(split(hidden, with_low=self._with_low), self._weight, self._bias)

    def logits_of(self, hidden: Tensor, words: Tensor) -> Tensor:
        every_row = torch.arange(len(hidden), device=hidden.device)
        states = hidden if self._with_low else split(hidden, with_low=False).rows(every_row)
        logits = (states * self._weight.rows(words)).sum(1)
        return logits if self._bias is None else logits + self._bias[words]

    def summarise(self, hidden: Tensor) -> Summary:
        (n_rows, features), n_words = hidden.shape, len(self._weight.high)
        tile = _cuda_products.tile_for(n_rows, hidden.device)
        n_tiles = min(_TILES_IN_A_SEGMENT, triton.cdiv(n_words, tile.columns))
        n_segments = triton.cdiv(n_words, n_tiles * tile.columns)
        peaks, sums = (hidden.new_empty((n_segments, n_rows), dtype=torch.float32) for _ in range(2))
        argmaxes = torch.empty_like(peaks, dtype=torch.int32)
        _cuda_products.launch(
            _summarise,
            (triton.cdiv(n_rows, tile.rows) * n_segments,),
            *(*split(hidden, with_low=self._with_low), *self._weight, self._bias),
            *(peaks, sums, argmaxes, n_rows, n_words),
            FEATURES=features,
            TILES=n_tiles,
            **tile.options,
        )
        return self._vouched_for(Summary.of_segments(peaks, sums, argmaxes), hidden)

    def _vouched_for(self, summary: Summary, hidden: Tensor) -> Summary:
        """A sample of log-probabilities would not show a wrong argmax. So it becomes NaN, which does show."""
        words = summary.argmaxes.clamp(0, len(self._weight.high) - 1)
        is_peak = (self.logits_of(hidden, words) - summary.peaks).abs() < _SAME_LOGIT
        return Summary(summary.peaks, torch.where(is_peak, summary.log_sums, torch.nan), words)


@triton.jit(do_not_specialize=["n_rows"])
def _summarise(
    x_high, x_low, x_scales, w_high, w_low, w_scales, bias, peaks, sums, argmaxes, n_rows, n_words,
    FEATURES: tl.constexpr, TILES: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row_tile, segment = place_of_tile(tl.cdiv(n_rows, ROWS), tl.cdiv(n_words, TILES * COLUMNS))
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    peak = tl.full((ROWS,), -1e30, tl.float32)  # Two infinities could not be subtracted.
    total = tl.zeros((ROWS,), tl.float32)
    argmax = tl.zeros((ROWS,), tl.int32)
    for number in range(TILES):
        words = (segment * TILES + number) * COLUMNS + tl.arange(0, COLUMNS)
        logits = tile_of_product(
            x_high, x_low, x_scales, w_high, w_low, w_scales, bias, rows % n_rows, words % n_words,
            FEATURES, ROWS, COLUMNS, BLOCK,
        )  # fmt: skip
        logits = tl.where(words[None, :] < n_words, logits, float("-inf"))
        tile_peak = tl.max(logits, 1)
        # Of equal words, the first is the argmax.
        tile_argmax = tl.min(tl.where(logits == tile_peak[:, None], words[None, :], n_words), 1)
        argmax = tl.where(tile_peak > peak, tile_argmax, argmax)
        new_peak = tl.maximum(peak, tile_peak)
        total = total * tl.exp2(peak - new_peak) + tl.sum(tl.exp2(logits - new_peak[:, None]), 1)
        peak = new_peak

    places, is_real = segment.to(tl.int64) * n_rows + rows, rows < n_rows
    tl.store(peaks + places, peak, is_real)
    tl.store(sums + places, total, is_real)
    tl.store(argmaxes + places, argmax, is_real)
