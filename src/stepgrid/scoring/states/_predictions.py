"""A model's distributions over the next token. They are held as the head's inputs, not as logits."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from stepgrid.errors import InputError
from stepgrid.scoring._confirming import require_finite
from stepgrid.scoring._softmax import BITS_PER_NAT, Summary
from stepgrid.scoring.backends import FusedSoftmax
from stepgrid.scoring.likelihood import Scorer

_MOST_LOGITS = 2**25  # In one block, of which a measure may make several copies.


class Predictions:
    """What a model expects at some positions. All values are in nats, and on the model's device.

    Attributes:
        targets: The token that does come next, at each position.
    """

    def __init__(self, scorer: Scorer, hidden: Tensor, targets: Tensor) -> None:
        self._scorer, self._softmax, self._hidden, self.targets = scorer, scorer.softmax, hidden, targets
        # A comparison finds these on its way, and so spares another pass over the vocabulary.
        self._logprobs: Tensor | None = None
        self._top_tokens: Tensor | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def vocabulary_size(self) -> int:
        return self._scorer.head.vocabulary

    @property
    def logprobs(self) -> Tensor:
        """Of the targets."""
        if self._logprobs is None:
            with self._scorer.running():
                picks = self._softmax.pick(self._hidden, np.arange(len(self)), self.targets.cpu().numpy())
            self._logprobs = picks.logprobs()
        return self._finite(self._logprobs).clone()

    @property
    def top_tokens(self) -> Tensor:
        """The likeliest token at each position."""
        if self._top_tokens is None:
            self._top_tokens = torch.cat([logprobs.argmax(1) for _, logprobs in self.blocks()])
        return self._top_tokens.clone()

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """A few positions at a time, and their log-probabilities of all tokens: [position, token]."""
        limits = self._scorer.batch_limits
        most_logits = min(4 * limits.block_rows * limits.block_columns, _MOST_LOGITS)
        size = max(16, most_logits // self.vocabulary_size)
        for start in range(0, len(self), size):
            positions = slice(start, min(start + size, len(self)))
            yield positions, self._block(positions)

    def kl_from(self, reference: "Predictions") -> Tensor:
        """At each position, the sum of p (ln p - ln q), where p is the reference's and q is this one."""
        if (len(self), self.vocabulary_size) != (len(reference), reference.vocabulary_size):
            raise InputError(
                f"Predictions at {len(self)} positions over {self.vocabulary_size} tokens cannot be compared "
                f"with those at {len(reference)} over {reference.vocabulary_size}."
            )
        ours, theirs = self._softmax, reference._softmax
        if isinstance(ours, FusedSoftmax) and isinstance(theirs, FusedSoftmax):
            with torch.inference_mode():
                q, p, lead = ours.compare(self._hidden, theirs, reference._hidden)
                self._keep_summary(ours, q)
                reference._keep_summary(theirs, p)
            bits = lead.double() - (p.peaks.double() - q.peaks) - (p.log_sums.double() - q.log_sums)
            divergence = bits / BITS_PER_NAT
        else:
            divergence = self._kl_in_blocks(reference)
        return self._finite(divergence).clamp(min=0)  # Rounding may take it just below.

    def _kl_in_blocks(self, reference: "Predictions") -> Tensor:
        blocks = []
        for positions, log_q in self.blocks():
            log_p = reference._block(positions)
            terms = (log_p - log_q).mul_(log_p.exp()).masked_fill_(log_p.isneginf(), 0)
            chosen = log_q.gather(1, self.targets[positions, None])[:, 0]
            blocks.append((terms.sum(1).double(), chosen.double(), log_q.argmax(1), log_p.argmax(1)))
        divergence, self._logprobs, self._top_tokens, reference._top_tokens = map(
            torch.cat, zip(*blocks, strict=True)
        )
        return divergence

    def _block(self, positions: slice) -> Tensor:
        self._scorer.cancellation.check()
        with self._scorer.running():
            logits = self._softmax.logits(self._hidden[positions]).div_(BITS_PER_NAT)
        self._finite(logits.amax(1))
        return logits.log_softmax(1)

    def _keep_summary(self, softmax: FusedSoftmax, summary: Summary) -> None:
        self._logprobs = softmax.pick_given(summary, self._hidden, self.targets).logprobs()
        self._top_tokens = summary.argmaxes

    def _finite(self, values: Tensor) -> Tensor:
        require_finite(bool(values.isfinite().all()), self._scorer.model)
        return values
