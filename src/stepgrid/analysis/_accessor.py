"""`ds.dynamics`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from stepgrid.analysis import _breakpoints, _curves, _grouping, _plots, _runs, _scaling, _table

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

    seed_spread = _method(_runs.seed_spread)
    emergence = _method(_curves.emergence)
    decline = _method(_curves.decline)
    noise = _method(_curves.noise)
    signal_to_noise = _method(_curves.signal_to_noise)
    monotonicity = _method(_curves.monotonicity)
    outlier_runs = _method(_runs.outlier_runs)
    twins = _method(_runs.twins)
    breakpoints = _method(_breakpoints.breakpoints)
    group = _method(_grouping.group)
    scaling_law = _method(_scaling.scaling_law)
    table = _method(_table.table)
    plot = _method(_plots.plot)
