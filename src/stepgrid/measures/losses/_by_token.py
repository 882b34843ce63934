"""Each token's loss, gathered from batches, and with it each token's rank and entropy if they are wanted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from stepgrid.scoring import Floats, Ints, flatten, offsets_of

if TYPE_CHECKING:
    from stepgrid.scoring import Predictions, TextBatch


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
        columns = (
            _details_of(predictions) if self._by_token else {"loss": -predictions.logprobs.cpu().numpy()}
        )
        for name, values in (columns | {"number": batch.token_numbers}).items():
            self._columns[name].append(values)
        self._windows += [(own.offset, own.text_id, len(own.predicted)) for own in batch.windows]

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
        return np.concatenate(self._columns[name])[np.concatenate(self._columns["number"]).argsort()]


def _details_of(predictions: "Predictions") -> dict[str, np.ndarray]:
    """The likeliest token has rank 1, and tokens that tie share the best rank among them."""
    import torch

    blocks = []
    for positions, logprobs in predictions.blocks():
        own = logprobs.gather(1, predictions.targets[positions, None])
        entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs.clamp(min=-1e4))  # 0 x infinity would be NaN.
        blocks.append((-own[:, 0], 1 + (logprobs > own).sum(1, dtype=torch.int32), entropy))
    columns = [*(torch.cat(column) for column in zip(*blocks, strict=True)), predictions.targets]
    return {
        name: own.cpu().numpy()
        for name, own in zip(("loss", "rank", "entropy", "token_id"), columns, strict=True)
    }
