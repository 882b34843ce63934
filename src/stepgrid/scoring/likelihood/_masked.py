"""Masked models, by pseudo-log-likelihood: each token is hidden in turn and predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepgrid.scoring.likelihood._scorer import Scorer
from stepgrid.scoring.plan import Bools, Ints, MaskedRequest, RowPlan, Targets, cells_of, flatten, offsets_of

# These attend or pool in blocks, so padding matters only in texts that are longer than a probe.
_IN_BLOCKS = ("big_bird", "funnel", "reformer")


@dataclass(frozen=True)
class MaskedPlan(RowPlan):
    """A row is a copy of a text with one span hidden. Copies are made only batch by batch."""

    offsets: Ints  # [text + 1] into tokens
    copies: Ints  # [row, (text, start, stop)]
    mask_id: int

    def batch(self, rows: slice | Ints) -> tuple[dict[str, np.ndarray], Bools]:
        text, start, stop = self.copies[rows].T
        index, real = cells_of(self.offsets, text)
        columns = np.arange(index.shape[1])
        hidden = (start[:, None] <= columns) & (columns < stop[:, None])
        ids = np.where(hidden, self.mask_id, self.tokens[index])
        return {"input_ids": ids, "attention_mask": real}, columns == start[:, None]


class MaskedScorer(Scorer):
    def __init__(self, model: Any, mask_id: int, form: str, **options: Any) -> None:
        super().__init__(model, **options)
        self.method, self._mask_id = f"masked-{form}", mask_id
        works_in_blocks = model.config.model_type in _IN_BLOCKS
        if not self.is_plain and (works_in_blocks or not self._padding_is_exact(with_mask=True)):
            self.path, self.batch_limits.padding = "plain", 0  # Only rows of one length share a batch.

    def plan(self, requests: Sequence[MaskedRequest]) -> MaskedPlan:
        texts = sorted({tuple(request.tokens) for request in requests}, key=lambda t: (-len(t), t))
        numbers = {text: number for number, text in enumerate(texts)}
        wanted: list[tuple[int, int, int]] = []
        for request in requests:
            number = numbers[tuple(request.tokens)]
            wanted += [(number, *span) for span in request.spans]
        copies, rows = np.unique(np.array(wanted), axis=0, return_inverse=True)
        targets = flatten([r.tokens[start] for start, _ in r.spans] for r in requests)
        spans = offsets_of(len(request.spans) for request in requests)
        offsets = offsets_of(map(len, texts))
        return MaskedPlan(
            flatten(texts),
            np.diff(offsets)[copies[:, 0]],
            [len(copies)],
            Targets.collect(rows.ravel(), targets, spans),
            offsets,
            copies,
            self._mask_id,
        )
