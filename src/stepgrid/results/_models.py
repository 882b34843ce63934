"""Going through a Dataset one model at a time, so that a large and mostly empty one is never built whole."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import xarray as xr


class ModelResults(NamedTuple):
    family: int  # Its position in the whole Dataset.
    size: int
    dataset: xr.Dataset  # It has all five dimensions, but only the model's own seeds and steps.


def by_model(dataset: xr.Dataset) -> Iterator[ModelResults]:
    for family, size in product(range(dataset.sizes["family"]), range(dataset.sizes["size"])):
        is_present = dataset["status"].variable.isel(family=family, size=size) != "absent"
        if is_present.any():
            seeds, steps = (is_present.any(["task", other]).values for other in ("step", "seed"))
            yield ModelResults(
                family, size, dataset.isel(family=[family], size=[size], seed=seeds, step=steps)
            )
