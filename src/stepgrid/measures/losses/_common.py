"""What the losses share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepgrid._support import as_list, whole_number
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._token_ids import require_ids_below
from stepgrid.scoring import Floats

_LOWER_IS_BETTER = dict.fromkeys(
    ["loss", "perplexity", "bits_per_byte", "bits_per_token", "icl_score"], False
)


def describe_loss(settings: Mapping[str, Any], **details: Any) -> Description:
    """`settings` are the measure's own. Those that are None are left out."""
    given = {name: value for name, value in settings.items() if value is not None}
    return Description(higher_is_better=_LOWER_IS_BETTER, settings=given, **{"follows": ["limit"], **details})


def summed_losses(
    doc_ids: np.ndarray, nats: Floats, tokens: np.ndarray
) -> tuple[dict[str, float], dict[str, Any]]:
    """The metrics, weighted by tokens, and the columns of the items."""
    loss = nats.sum() / tokens.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        metrics = {"loss": loss, "perplexity": np.exp(loss), "n_items": len(nats), "n_truncated": 0}
        return metrics, {"doc_id": doc_ids, "loss": nats / tokens, "n_tokens": tokens.astype(float)}


def require_known_ids(rows: np.ndarray, checkpoint: LoadedCheckpoint) -> None:
    require_ids_below(checkpoint.vocabulary_size, rows, "The token file")


def icl_scores(logprobs: Floats, starts: np.ndarray, positions: list[int]) -> Floats:
    """For each window that starts at one of `starts`, the late position's loss minus the early one's."""
    return logprobs[starts + positions[0] - 1] - logprobs[starts + positions[1] - 1]


def checked_icl_positions(wanted: bool, positions: Sequence[int], length: int | None) -> list[int] | None:
    """None if no score is wanted. Giving positions other than the default also asks for it."""
    numbers = [whole_number("icl_positions", p, least=1) for p in as_list("icl_positions", positions)]
    if not wanted and numbers == [50, 500]:
        return None
    if len(numbers) != 2 or not numbers[0] < numbers[1] <= (length or math.inf):
        raise InputError(
            f"icl_positions must be an early and a late position within the window, not {positions}."
        )
    return numbers
