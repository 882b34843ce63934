"""What a worker carries from one checkpoint of a sweep to the next."""

from dataclasses import dataclass
from functools import cached_property

from stepgrid import scoring, weights
from stepgrid._support import Cancellation
from stepgrid.runtime._plan_cache import PlanCache


@dataclass(frozen=True)
class RunOptions:
    """Those of a sweep's options that say how a model is run. All of its tasks share them."""

    dtype: str = "float32"
    masked_scoring: str = "original"
    batch_size: int | None = None


class Runtime:
    def __init__(self, options: RunOptions, cancellation: Cancellation) -> None:
        self.options, self.cancellation = options, cancellation
        self.plans = PlanCache()

    @cached_property
    def confirmations(self) -> "scoring.Confirmations":
        return scoring.Confirmations()

    @cached_property
    def empty_models(self) -> "weights.EmptyModels":
        return weights.EmptyModels()
