"""Log-probabilities that can be differentiated, on torch's own kernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from stepgrid._support import PROCESS_SETTINGS_LOCK, quiet
from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._confirming import require_finite
from stepgrid.scoring.backends import Backend
from stepgrid.scoring.likelihood._scorer import Scorer
from stepgrid.scoring.plan import Ints

_MOST_LOGITS = 2**24  # At once.


def score_with_gradients(scorer: Scorer, requests: Sequence[Any], *, twice: bool) -> tuple[Tensor, ...]:
    """Of each request's tokens. Only the plain kernel of attention can be differentiated `twice`."""
    plan = scorer.plan(requests)
    predictions = plan.predictions
    scorer.check_ids(plan)
    with differentiating(scorer) as plain, sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():
        batches = (plain.batch_of(*plan.batch(rows)) for rows in plan.batches_within(plain.batch_limits.take))
        hidden = torch.cat([plain.forward(batch) for batch in batches])
        logprobs = logprobs_with_gradients(plain, hidden, predictions.positions, predictions.targets)
        in_order = logprobs[to_device(predictions.of_token, logprobs.device)]
        return in_order.split(np.diff(predictions.offsets).tolist())


@contextmanager
def differentiating(scorer: Scorer) -> Iterator[Scorer]:
    """In place of `scorer.running()`. It gives the same scorer on the reference back end."""
    with PROCESS_SETTINGS_LOCK, quiet(), torch.inference_mode(False), torch.enable_grad():
        yield scorer.on(Backend(scorer.model.device))


def logprobs_with_gradients(scorer: Scorer, hidden: Tensor, positions: Ints, targets: Ints) -> Tensor:
    """The logits are made a few positions at a time, and made again for the backward pass."""

    def pick(states: Tensor, words: Tensor) -> Tensor:
        logits = scorer.head.logits(states)
        exact = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return exact.log_softmax(1).gather(1, words[:, None])[:, 0]

    at, words = to_device(np.stack([positions, targets]).astype(np.int64), hidden.device)
    size = max(16, _MOST_LOGITS // scorer.head.vocabulary)
    blocks = list(zip(hidden[at].split(size), words.split(size), strict=True))
    if len(blocks) == 1:
        logprobs = pick(*blocks[0])
    else:
        logprobs = torch.cat([checkpoint(pick, *block, use_reentrant=False) for block in blocks])
    require_finite(bool(logprobs.isfinite().all()), scorer.model)
    return logprobs
