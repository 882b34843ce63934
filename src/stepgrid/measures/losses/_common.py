"""What the losses share: totals, and each token's own loss, rank and entropy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stepgrid._support import as_list, whole_number
from stepgrid.errors import InputError
from stepgrid.measures._encoding import require_ids_below
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.scoring import Floats, Ints, flatten, offsets_of

if TYPE_CHECKING:
    from stepgrid.scoring import Predictions, TextBatch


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


class TokenValues:
    """A reader. Batches come by length, and this puts their tokens back in the order of the text."""

    needs_states = False

    def __init__(self, *, by_token: bool) -> None:
        self._by_token = by_token
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._windows: list[tuple[int, int, int]] = []  # Each one's offset, text and number of tokens.

    @classmethod
    def of(cls, batches: Iterable["TextBatch"]) -> "TokenValues":
        values = cls(by_token=True)
        for batch in batches:
            values.add(batch)
        return values

    def add(self, batch: "TextBatch") -> None:
        predictions = batch.predictions
        assert predictions is not None
        if self._by_token:
            columns = _details_of(predictions)
        else:
            columns = {"loss": -predictions.logprobs.cpu().numpy()}
        for name, values in (columns | {"number": batch.token_numbers}).items():
            self._columns[name].append(values)
        self._windows += [(window.offset, window.text_id, len(window.predicted)) for window in batch.windows]

    @property
    def logprobs(self) -> Floats:
        return -self._column("loss").astype(float)

    @property
    def window_offsets(self) -> Ints:
        return offsets_of(count for _, _, count in sorted(self._windows))

    @property
    def window_texts(self) -> Ints:
        return np.array([text_id for _, text_id, _ in sorted(self._windows)])

    def arrays(self, doc_ids: Sequence[int] | Ints) -> xr.Dataset:
        """Over `token`. `doc_ids` are those of the texts, as the items have them."""
        counts = np.bincount(self.window_texts, np.diff(self.window_offsets), len(doc_ids)).astype(int)
        coords = {
            "token_id": self._column("token_id"),
            "doc_id": np.repeat(doc_ids, counts),
            "position": flatten(map(range, counts)),
        }
        return xr.Dataset(
            {name: ("token", self._column(name)) for name in ("loss", "rank", "entropy")},
            {name: ("token", values.astype(np.int32)) for name, values in coords.items()},
        )

    def _column(self, name: str) -> np.ndarray:
        order = np.concatenate(self._columns["number"]).argsort()
        return np.concatenate(self._columns[name])[order]


def _details_of(predictions: "Predictions") -> dict[str, np.ndarray]:
    """The likeliest token has rank 1, and tokens that tie share the best rank among them."""
    import torch

    blocks = []
    for positions, logprobs in predictions.blocks():
        of_target = logprobs.gather(1, predictions.targets[positions, None])
        entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs.clamp(min=-1e4))  # 0 x infinity would be NaN.
        blocks.append((-of_target[:, 0], 1 + (logprobs > of_target).sum(1, dtype=torch.int32), entropy))
    loss, rank, entropy = (torch.cat(column).cpu().numpy() for column in zip(*blocks, strict=True))
    return {"loss": loss, "rank": rank, "entropy": entropy, "token_id": predictions.targets.cpu().numpy()}
