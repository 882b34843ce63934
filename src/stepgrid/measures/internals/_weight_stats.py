"""Statistics of the weights themselves."""

import math
from typing import Any

import pandas as pd

from stepgrid._support import listing
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import InputError, RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.internals._geometry import effective_rank


class WeightStats(Measure):
    """Norms and effective rank, under the label "weights".

    The Dataset has `weight_norm`, the L2 norm of all parameters, and the mean `spectral_norm` and
    `effective_rank` of the matrices. `open_items` has all three for each `matrix`. Effective rank is
    exp(entropy of the singular values, scaled to sum to 1).

    Args:
        reference: "first", "last", "previous", a step, or a `Checkpoint`. Each matrix then also gets its
            `distance` from the reference's and their `cosine`, which `open_arrays` has too. The Dataset gains
            the distance of all parameters, and the mean cosine.
    """

    version = 1
    reference: str | int | Checkpoint | None = None

    def __init__(self, *, reference: str | int | Checkpoint | None = None) -> None:
        self.reference = reference

    def __repr__(self) -> str:
        return "WeightStats()" if self.reference is None else f"WeightStats(reference={self.reference!r})"

    def describe(self) -> Description:
        return Description(label="weights", follows=["dtype"], content=[], defaults={"reference": None})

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
        if self.reference is None:
            return Result(metrics, matrices)
        compared = _compare(checkpoint)
        matrices = matrices.join(compared, on="matrix")
        metrics |= {"distance": math.hypot(*compared["distance"]), "cosine": matrices["cosine"].mean()}
        return Result(metrics, matrices, matrices.set_index("matrix")[["distance", "cosine"]].to_xarray())


def _compare(checkpoint: LoadedCheckpoint) -> pd.DataFrame:
    """Each parameter's distance and cosine, by its name."""
    theirs, rows, left_out = dict(checkpoint.reference.model.named_parameters()), {}, []
    for name, weight in checkpoint.model.named_parameters():
        if name not in theirs or theirs[name].shape != weight.shape:
            left_out.append(name)
            continue
        lengths = _norm(name, weight) * _norm(name, theirs[name])
        x, y = weight.double().ravel(), theirs[name].double().ravel()
        rows[name] = {"distance": float(x.dist(y)), "cosine": float(x @ y) / lengths if lengths else math.nan}
    if len(left_out) > len(rows):
        raise InputError(
            f"Most weights of {checkpoint.model_name} have no match of their name and shape in the "
            f"reference, {checkpoint.reference.model_name}. Choose a reference of the same architecture and "
            "size."
        )
    if left_out:
        checkpoint.warn(
            f"The reference of {checkpoint.model_name} lacks {listing(left_out)} in that shape, so distance "
            "and cosine leave them out."
        )
    return pd.DataFrame.from_dict(rows, orient="index")


def _norm(name: str, weight: Any) -> float:
    import torch

    norm = float(torch.linalg.vector_norm(weight, dtype=torch.float64))
    if not math.isfinite(norm):
        raise RunError(f"The weight {name} holds NaN or infinite values.")
    return norm


def _spectrum(weight: Any) -> dict[str, float]:
    import torch

    values = torch.linalg.svdvals(weight.flatten(0, -2).float()).cpu().double().numpy()
    return {"spectral_norm": float(values[0]), "effective_rank": effective_rank(values)}
