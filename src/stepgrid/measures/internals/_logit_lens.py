"""What each layer would predict, if it were the last."""

from collections import defaultdict
from typing import TYPE_CHECKING

import xarray as xr

from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.internals._text_measure import TextMeasure

if TYPE_CHECKING:
    from stepgrid.scoring import TextBatch


class LogitLens(TextMeasure):
    """The final norm and the head, applied to each layer's states, under the label "lens".

    `open_arrays` has each `layer`'s `loss`, and its `kl` from the model's own predictions, in nats a token.

    Args:
        text: As for `TextLoss`, as are `field`, `sequence_length` and `encoding`.
    """

    version = 1

    def describe(self) -> Description:
        return self._description("lens", {}, kinds=["causal", "prefix"])

    def reader(self, checkpoint: LoadedCheckpoint) -> "_LayerLosses":
        return _LayerLosses()

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        totals: _LayerLosses = checkpoint.read()
        arrays = {
            name: xr.DataArray(list(sums.values()), dims="layer") / totals.count
            for name, sums in (("loss", totals.losses), ("kl", totals.divergences))
        }
        return Result({"n_items": totals.count}, arrays=arrays)


class _LayerLosses:
    def __init__(self) -> None:
        self.losses: dict[int, float] = defaultdict(float)
        self.divergences: dict[int, float] = defaultdict(float)
        self.count = 0

    def add(self, batch: "TextBatch") -> None:
        final, counts = batch.predictions, batch.is_of_text.tolist()
        assert final is not None
        for layer in range(len(batch.states)):
            early = batch.predictions_at(layer)
            self.divergences[layer] += 0 if early is final else float(early.kl_from(final)[counts].sum())
            self.losses[layer] -= float(early.logprobs[counts].sum())
        self.count += sum(counts)
