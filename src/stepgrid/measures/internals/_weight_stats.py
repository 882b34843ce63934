"""Statistics of the weights themselves."""

import math
from typing import Any

import pandas as pd

from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result


class WeightStats(Measure):
    """Norms and effective rank, under the label "weights".

    The Dataset has `weight_norm`, the L2 norm of all parameters, and the mean `spectral_norm` and
    `effective_rank` of the matrices. `open_items` has all three for each `matrix`. Effective rank is
    exp(entropy of the singular values, scaled to sum to 1).
    """

    version = 1

    def __repr__(self) -> str:
        return "WeightStats()"

    def describe(self) -> Description:
        return Description(label="weights", follows=["dtype"], content=[])

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        sum_of_squares, rows = 0.0, []
        for name, weight in checkpoint.model.named_parameters():  # A tied weight comes once.
            checkpoint.check_cancelled()
            norm = _norm(name, weight)
            sum_of_squares += norm**2
            if weight.ndim >= 2:
                rows.append({"matrix": name, "weight_norm": norm, **_spectrum(weight)})
        matrices = pd.DataFrame(rows)
        metrics = {
            "weight_norm": math.sqrt(sum_of_squares),
            "spectral_norm": matrices["spectral_norm"].mean(),
            "effective_rank": matrices["effective_rank"].mean(),
        }
        return Result(metrics, matrices)


def _norm(name: str, weight: Any) -> float:
    import torch

    norm = float(torch.linalg.vector_norm(weight, dtype=torch.float64))
    if not math.isfinite(norm):
        raise RunError(f"The weight {name} holds NaN or infinite values.")
    return norm


def _spectrum(weight: Any) -> dict[str, float]:
    import torch

    values = torch.linalg.svdvals(weight.flatten(0, -2).float()).cpu().double()
    rank = torch.special.entr(values / values.sum()).sum().exp() if values.any() else 0
    return {"spectral_norm": float(values[0]), "effective_rank": float(rank)}
