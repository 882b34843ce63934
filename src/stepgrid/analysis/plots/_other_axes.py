"""Curves along a number that varies between families, such as a learning rate or an `alpha`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import xarray as xr

from stepgrid._support import listing, nearest
from stepgrid.analysis._inputs import any_by, has_value
from stepgrid.errors import InputError
from stepgrid.labels import family_label, hyperparameter_columns, hyperparameter_named, split_family
from stepgrid.results import DIMENSIONS

_MOST_STEPS = 6  # Each gets a curve.


def values_by_family(dataset: xr.Dataset, x: str) -> dict[str, float] | None:
    """Of the families that have one. None if `x` varies along the steps instead."""
    families = np.ravel(dataset["family"]).tolist()
    if name := hyperparameter_named(x, families):
        values = hyperparameter_columns(families, taken=())[name]
    elif x in dataset.coords and dataset[x].dims == ("family",):
        values = dataset[x].values.tolist()
    elif (
        x in dataset.coords and "step" in dataset[x].dims and {*dataset[x].dims} <= {"family", "size", "step"}
    ):
        return None
    else:
        numeric = [str(each) for each, values in dataset.coords.items() if values.dtype.kind in "iuf"]
        raise InputError(
            f"x cannot be {x!r}. {nearest(x, [each for each in numeric if each not in ('seed', 'chance')])}"
        )
    if any(isinstance(value, str) for value in values):
        raise InputError(
            f"x needs numbers, but {x} has {listing(filter(None, values))}. Use hue={x!r} instead."
        )
    return {family: value for family, value in zip(families, values, strict=True) if not np.isnan(value)}


def families_as_steps(
    dataset: xr.Dataset, metrics: Sequence[str], x: str, values: dict[str, float], *, keeps_all_steps: bool
) -> xr.Dataset:
    """`x` runs along the steps. Families that differ only in it make one curve for each true step."""
    dataset = dataset.sel(family=list(values))
    steps = dataset["step"].values[any_by(has_value(dataset, metrics), "step").values]
    if not keeps_all_steps:
        steps = steps[np.unique(np.linspace(len(steps) - 1, 0, _MOST_STEPS).round().astype(int))]
    name, together = hyperparameter_named(x, values), defaultdict(list)
    for family in values:
        study, hyperparameters = split_family(family) if name else ("all", {})
        together[study, tuple((key, text) for key, text in hyperparameters.items() if key != name)].append(
            family
        )

    bare = dataset.drop_vars([each for each in dataset.coords if each not in DIMENSIONS and each != "chance"])
    curves = []
    for (study, others), families in together.items():
        positions = [values[family] for family in families]
        if len(set(positions)) < len(positions):
            raise InputError(
                f"Some of {listing(families)} have the same {x}. Select one of each with family=."
            )
        for step in steps:
            curve = (
                bare.sel(family=families, step=step, drop=True)
                .rename(family="step")
                .assign_coords(step=positions)
            )
            curves.append(curve.expand_dims(family=[family_label(study, {"step": step, **dict(others)})]))
    joined = xr.concat(curves, "family", join="outer").sortby("step").transpose(*DIMENSIONS)
    return joined.assign_coords({x: joined["step"]})
