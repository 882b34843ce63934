"""`ds.dynamics`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from stepgrid.analysis import _table, comparing, curves, judging, plots, scaling

P = ParamSpec("P")
T = TypeVar("T")


def _method(function: Callable[Concatenate[xr.Dataset, P], T]) -> Callable[Concatenate[Any, P], T]:
    @wraps(function)
    def method(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return function(self._dataset, *arguments, **keywords)

    return method


@xr.register_dataset_accessor("dynamics")
class Dynamics:
    """The functions of `stepgrid.analysis`, with this Dataset as their first argument."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    findings = _method(judging.findings)
    seed_spread = _method(curves.seed_spread)
    emergence = _method(curves.emergence)
    decline = _method(curves.decline)
    noise = _method(curves.noise)
    signal_to_noise = _method(curves.signal_to_noise)
    monotonicity = _method(curves.monotonicity)
    outlier_runs = _method(curves.outlier_runs)
    twins = _method(curves.twins)
    breakpoints = _method(curves.breakpoints)
    decision_accuracy = _method(comparing.decision_accuracy)
    group = _method(curves.group)
    scaling_law = _method(scaling.scaling_law)
    table = _method(_table.table)
    plot = _method(plots.plot)
