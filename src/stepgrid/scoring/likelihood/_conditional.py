"""Models that read their context in both directions: encoder-decoders and prefix language models.

A context's states then depend on all of it, so requests share nothing and each takes a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepgrid.errors import RunError
from stepgrid.scoring.likelihood._causal import CausalScorer
from stepgrid.scoring.likelihood._scorer import Scorer
from stepgrid.scoring.plan import Bools, Ints, Request, RowPlan, Targets, cells_of, flatten, offsets_of


@dataclass(frozen=True)
class _PairPlan(RowPlan):
    offsets: Ints  # [row + 1] into tokens, where a row is its context and then its continuation
    context_lengths: Ints  # [row]
    decoder_start: int | None  # None for a prefix model

    @classmethod
    def of(cls, requests: Sequence[Request], decoder_start: int | None) -> "_PairPlan":
        pairs = [(tuple(context), tuple(continuation)) for context, continuation in requests]
        rows = sorted(set(pairs), key=lambda pair: (-len(pair[0]) - len(pair[1]), pair))
        firsts = dict(zip(rows, offsets_of(len(row[1]) for row in rows).tolist(), strict=False))
        predictions = Targets.collect(
            flatten(range(firsts[pair], firsts[pair] + len(pair[1])) for pair in pairs),
            flatten(pair[1] for pair in pairs),
            offsets_of(len(pair[1]) for pair in pairs),
        )
        offsets = offsets_of(len(context) + len(continuation) for context, continuation in rows)
        tokens = flatten(context + continuation for context, continuation in rows)
        contexts = np.array([len(context) for context, _ in rows])
        return cls(tokens, np.diff(offsets), [len(rows)], predictions, offsets, contexts, decoder_start)

    def batch(self, rows: slice | Ints) -> tuple[dict[str, np.ndarray], Bools]:
        index, real = cells_of(self.offsets, rows)
        ids, context = self.tokens[index], self.context_lengths[rows, None]
        columns = np.arange(ids.shape[1] - 1)
        if self.decoder_start is None:
            mask = (columns <= columns[:, None]) | (columns < context)[:, None, :]
            return {"input_ids": ids[:, :-1], "attention_mask": mask}, real[:, 1:] & (columns >= context - 1)
        lengths = self.widths[rows, None] - context
        steps = np.arange(lengths.max())
        previous = np.take_along_axis(ids, np.minimum(context - 1 + steps, columns[-1]), axis=1)
        previous[:, 0] = self.decoder_start
        inputs = {
            "input_ids": ids[:, : context.max()],
            "attention_mask": np.arange(context.max()) < context,
            "decoder_input_ids": previous,
        }
        return inputs, steps < lengths


class Seq2SeqScorer(Scorer):
    method = "seq2seq"

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        if not self.is_plain and not self._padding_is_exact(with_mask=True):
            self._stop_padding()

    def plan(self, requests: Sequence[Request]) -> RowPlan:
        start = getattr(self.model.config, "decoder_start_token_id", None)
        if start is None:
            raise RunError("The model's config has no decoder_start_token_id. Add it to config.json.")
        return _PairPlan.of(requests, start)


class PrefixScorer(Scorer):
    method = "prefix"

    def __init__(self, model: Any, max_length: int, **options: Any) -> None:
        super().__init__(model, max_length=max_length, **options)
        if not self.is_plain:
            require_custom_masks(model, max_length)

    def plan(self, requests: Sequence[Request]) -> RowPlan:
        return _PairPlan.of(requests, None)


def require_custom_masks(model: Any, length: int) -> None:
    """A prefix model is a causal one under another mask, which some architectures would ignore."""
    limits = CausalScorer(model, length).limits
    if not limits.branches or limits.window < length:
        raise RunError(
            f"This {model.config.model_type} model could not be shown to honour a custom attention "
            f"mask over {length} tokens, so it cannot be used as a prefix language model."
        )
