"""Statistics of the weights themselves."""

import math
from typing import TYPE_CHECKING

import numpy as np

from stepgrid._support import digest
from stepgrid.errors import RunError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.results._records import TaskInfo

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject


class WeightStats(Measure):
    """Norms and effective rank, under the label "weights".

    The Dataset has `weight_norm`, the L2 norm of all parameters, and the mean `spectral_norm` and
    `effective_rank` of the matrices. `open_items` has all three for each `matrix`. Effective rank is
    exp(entropy of the singular values, scaled to sum to 1).
    """

    _name = "weights"

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        settings, variant = options.settings("dtype")
        return [
            _WeightStatsTask(TaskInfo(label or self._name, digest("weights", settings), settings, variant))
        ]


class _WeightStatsTask(Task):
    def __init__(self, info: TaskInfo) -> None:
        self.info = info

    def run(self, subject: "Subject") -> Outcome:
        import torch

        squares, rows = 0.0, []
        for name, parameter in subject.model.named_parameters():  # a tied weight comes once
            subject.cancellation.check()
            weight = parameter.detach()
            norm = float(torch.linalg.vector_norm(weight, dtype=torch.float64))
            if not math.isfinite(norm):
                raise RunError(f"The weight {name} holds NaN or infinite values.")
            squares += norm**2
            if weight.ndim >= 2:
                values = torch.linalg.svdvals(weight.flatten(0, -2).float()).cpu().double()
                rank = torch.special.entr(values / values.sum()).sum().exp() if norm else 0
                rows.append((name, norm, float(values[0]), float(rank)))
        names, *columns = zip(*rows, strict=True)
        norms, spectral, ranks = map(np.array, columns)
        per_matrix = {"weight_norm": norms, "spectral_norm": spectral, "effective_rank": ranks}
        metrics = {name: values.mean() for name, values in per_matrix.items()}
        metrics |= {"weight_norm": math.sqrt(squares), "n_items": len(rows)}
        return Outcome(metrics, {"doc_id": np.arange(len(rows)), "matrix": list(names), **per_matrix})
