"""The shape of each layer's cloud of states."""

import math
import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stepgrid._support import one_of
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.internals._running_sums import CrossProducts
from stepgrid.measures.internals._text_measure import POOLINGS, TextMeasure, pooled

if TYPE_CHECKING:
    from torch import Tensor

    from stepgrid.scoring import TextBatch


_FITTED_RANKS = np.arange(12, 101)  # Of the singular values that the slope is fitted to, counted from 1.
_ROUNDING = 1e-7  # A singular value below this share of the largest is 0 but for rounding.


class Geometry(TextMeasure):
    """`effective_rank`, `rankme`, `spectral_slope` and `anisotropy` of each layer's states, as "geometry".

    `open_arrays` has them over `layer`, where 0 is the embeddings. The Dataset has the last layer's.

    Args:
        text: As for `TextLoss`, as are `field`, `sequence_length` and `encoding`.
        pooling: What makes a row: each of the "tokens", or the "last" or the "mean" of each window.
    """

    version = 1

    def __init__(
        self,
        text: str | os.PathLike[str],
        *,
        pooling: str = "tokens",
        field: str = "text",
        sequence_length: int | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(text, field=field, sequence_length=sequence_length, encoding=encoding)
        self._pooling = one_of(*POOLINGS)("pooling", pooling)

    def describe(self) -> Description:
        return self._description("geometry", {"pooling": self._pooling}, defaults={"pooling": "tokens"})

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        self._check_rows(checkpoint, self._pooling, *_rows_needed(checkpoint))

    def reader(self, checkpoint: LoadedCheckpoint) -> "_Clouds":
        return _Clouds(self._pooling)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        clouds = list(checkpoint.read().by_layer.values())
        count = clouds[0].products.count if clouds else 0
        self._require_rows(count, self._pooling, *_rows_needed(checkpoint))
        if not _has_slope(checkpoint):
            checkpoint.warn(
                f"The spectral slope needs over {_FITTED_RANKS[-1]} features, so there is none for "
                f"{checkpoint.model_name}."
            )
        layers = [cloud.statistics() for cloud in clouds]
        arrays = {name: xr.DataArray([layer[name] for layer in layers], dims="layer") for name in layers[0]}
        return Result(layers[-1] | {"n_items": count}, arrays=arrays)


def _has_slope(checkpoint: LoadedCheckpoint) -> bool:
    return getattr(checkpoint.config.get_text_config(), "hidden_size", 0) > _FITTED_RANKS[-1]


def _rows_needed(checkpoint: LoadedCheckpoint) -> tuple[int, str]:
    return (int(_FITTED_RANKS[-1]) + 1, "The spectral slope") if _has_slope(checkpoint) else (2, "Geometry")


class _Clouds:
    def __init__(self, pooling: str) -> None:
        self._pooling = pooling
        self.by_layer: dict[int, _Cloud] = defaultdict(_Cloud)

    def add(self, batch: "TextBatch") -> None:
        for layer in range(len(batch.states)):
            if len(rows := pooled(batch, layer, self._pooling)):
                self.by_layer[layer].add(rows)


class _Cloud:
    def __init__(self) -> None:
        self.products = CrossProducts()
        self._sum_of_units: Any = 0
        self._own_cosines: Any = 0  # Each row's with itself is 1, unless the row is 0.

    def add(self, rows: "Tensor") -> None:
        from torch.nn.functional import normalize

        units = normalize(rows, dim=1)
        self.products.add(rows)
        self._sum_of_units += units.sum(0)
        self._own_cosines += units.square().sum()

    def statistics(self) -> dict[str, float]:
        import torch

        n = self.products.count
        variances = torch.linalg.eigvalsh(self.products.centred()).flip(0).cpu().numpy()
        variances[variances <= variances[0] * _ROUNDING**2] = 0
        return {
            "effective_rank": effective_rank(np.sqrt(variances)),
            "rankme": effective_rank(variances),
            "spectral_slope": _spectral_slope(variances),
            "anisotropy": float(self._sum_of_units.square().sum() - self._own_cosines) / (n * (n - 1)),
        }


def effective_rank(values: np.ndarray) -> float:
    """The exponential of the entropy of the values, once they are scaled to sum to 1."""
    from scipy.special import entr

    return math.exp(entr(values / values.sum()).sum()) if values.any() else 0.0


def _spectral_slope(variances: np.ndarray) -> float:
    """NaN if the states span too few dimensions, as the embeddings of a text with few distinct tokens do."""
    if len(variances) <= _FITTED_RANKS[-1] or not (fitted := variances[_FITTED_RANKS - 1]).all():
        return math.nan
    # polyfit squares its weights.
    return -np.polyfit(np.log(_FITTED_RANKS), np.log(fitted), 1, w=_FITTED_RANKS**-0.5)[0]
