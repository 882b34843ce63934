"""How like a reference checkpoint's a model's states and predictions are."""

import math
import os
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from stepgrid._support import flag, one_of
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures._text_reader import LEFT_TO_RIGHT
from stepgrid.measures.internals._running_sums import CrossProducts
from stepgrid.measures.internals._text_measure import POOLINGS, TextMeasure, pooled

if TYPE_CHECKING:
    from torch import Tensor

    from stepgrid.scoring import Predictions, TextBatch


_LEAST_ROWS = 4  # Below this, debiased CKA is not defined.


class Similarity(TextMeasure):
    """How like a reference's each layer's states and the predictions are, under the label "similarity".

    `open_arrays` has linear `cka` over `layer`. The Dataset has its mean, `kl` from the reference's
    next-token distribution, and `top1_agreement`. A model that reads in both directions gets only CKA.

    Args:
        text: As for `TextLoss`, as are `field`, `sequence_length` and `encoding`.
        reference: "last", "first", "previous", a step, or a `Checkpoint`. That may be of another size with
            the same tokenizer. Each layer then meets the one at the nearest share of the reference's depth.
        debiased: Plain CKA is too high unless there are far more rows than features.
        pooling: As for `Geometry`. It concerns only CKA.
    """

    version = 1

    def __init__(
        self,
        text: str | os.PathLike[str],
        reference: str | int | Checkpoint = "last",
        *,
        debiased: bool = True,
        pooling: str = "tokens",
        field: str = "text",
        sequence_length: int | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(text, field=field, sequence_length=sequence_length, encoding=encoding)
        if reference is None:
            raise InputError("Similarity needs a reference, such as 'last'.")
        self.reference, self._debiased = reference, flag("debiased", debiased)
        self._pooling = one_of(*POOLINGS)("pooling", pooling)

    def describe(self) -> Description:
        return self._description(
            "similarity",
            {"debiased": self._debiased, "pooling": self._pooling},
            defaults={"debiased": True, "pooling": "tokens"},
            higher_is_better={"cka": True, "kl": False, "top1_agreement": True},
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        reference = checkpoint.reference
        names = " and ".join(f"{side.model_name} at step {side.step}" for side in (checkpoint, reference))
        if checkpoint.kind != reference.kind:
            raise InputError(
                f"{names} are a {checkpoint.kind} and a {reference.kind} model. Choose a reference of the "
                "same kind."
            )
        if _vocabulary_of(checkpoint) != _vocabulary_of(reference):
            raise InputError(
                f"The vocabularies of {names} differ, so the two would read a text as different tokens. "
                "Choose a reference with the same tokenizer."
            )
        self._check_rows(checkpoint, self._pooling, _LEAST_ROWS, "CKA")

    def reader(self, checkpoint: LoadedCheckpoint) -> "_Comparison":
        return _Comparison(checkpoint.reference, self._pooling)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        comparison: _Comparison = checkpoint.read()
        layers = list(comparison.by_layer.values())
        count = layers[0].between.count if layers else 0
        self._require_rows(count, self._pooling, _LEAST_ROWS, "CKA")
        cka = xr.DataArray([layer.cka(debiased=self._debiased) for layer in layers], dims="layer")
        metrics = {"cka": float(cka.mean()), "n_items": count}
        if comparison.n_predictions:
            metrics["kl"] = comparison.divergence / comparison.n_predictions
            metrics["top1_agreement"] = comparison.n_agreeing / comparison.n_predictions
        elif checkpoint.kind in LEFT_TO_RIGHT:
            checkpoint.warn(
                f"{checkpoint.model_name} and its reference choose among different numbers of tokens, since "
                "their output matrices are padded differently. Similarity gives only CKA for them."
            )
        return Result(metrics, arrays={"cka": cka})


def _vocabulary_of(checkpoint: LoadedCheckpoint) -> dict[str, int]:
    return checkpoint.per_tokenizer("vocabulary", lambda: checkpoint.tokenizer.get_vocab())


class _Comparison:
    def __init__(self, reference: LoadedCheckpoint, pooling: str) -> None:
        self._reference, self._pooling = reference, pooling
        self.by_layer: dict[int, LayerPair] = defaultdict(LayerPair)
        self.divergence, self.n_agreeing, self.n_predictions = 0.0, 0, 0

    def add(self, batch: "TextBatch") -> None:
        other = self._reference.read_again(batch)
        matches = np.floor(np.linspace(0, len(other.states) - 1, len(batch.states)) + 0.5).astype(int)
        for layer, match in enumerate(matches):
            if len(rows := pooled(batch, layer, self._pooling)):
                self.by_layer[layer].add(rows, pooled(other, match, self._pooling))
        if batch.predictions and other.predictions:
            self._compare(batch.predictions, other.predictions, batch.is_of_text)

    def _compare(self, ours: "Predictions", theirs: "Predictions", counts: np.ndarray) -> None:
        if ours.vocabulary_size == theirs.vocabulary_size:
            self.divergence += float(ours.kl_from(theirs)[counts].sum())
            self.n_agreeing += int((ours.top_tokens == theirs.top_tokens)[counts].sum())
            self.n_predictions += int(counts.sum())


class LayerPair:
    def __init__(self) -> None:
        self.between, self._within_x, self._within_y = CrossProducts(), CrossProducts(), CrossProducts()

    def add(self, x: "Tensor", y: "Tensor") -> None:
        self.between.add(x, y)
        self._within_x.add(x)
        self._within_y.add(y)

    def cka(self, *, debiased: bool) -> float:
        """NaN if either side's rows are all the same."""
        xy = self.between.dependence(debiased=debiased)
        xx = self._within_x.dependence(debiased=debiased)
        yy = self._within_y.dependence(debiased=debiased)
        return xy / math.sqrt(xx * yy) if xx > 0 and yy > 0 else math.nan
