"""Copies for a user's code to change as it likes."""

import copy
import dataclasses
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid import scoring

if TYPE_CHECKING:
    import torch


T = TypeVar("T")

_UNCHANGEABLE = {type(None), bool, int, float, str, bytes}


def copy_of_data(value: Any) -> Any:
    """Of containers, arrays and tables. Any other object, such as a model that judges, is left shared."""
    if isinstance(value, list | tuple):
        is_flat = set(map(type, value)) <= _UNCHANGEABLE
        items = value if is_flat else map(copy_of_data, value)
        return getattr(type(value), "_make", type(value))(items)  # A named tuple has `_make`.
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = copy_of_data(item)
        return copied
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.copy(deep=False)  # pandas copies a column when it is written to.
    if isinstance(value, xr.DataArray | xr.Dataset):
        return value.copy()
    if isinstance(value, set | bytearray | np.ndarray) and not isinstance(value, np.memmap):
        return copy.copy(value)
    if _is_a_generator(value):
        return copy.deepcopy(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        return copy_with_own_data(value)
    return value


def _is_a_generator(value: Any) -> bool:
    """Of random numbers."""
    of_torch = (torch.Generator,) if (torch := sys.modules.get("torch")) else ()
    return issubclass(type(value), (np.random.Generator, np.random.RandomState, random.Random, *of_torch))


@contextmanager
def generators_put_back(function: Any) -> Iterator[None]:
    """A generator among a function's globals would go on from wherever the last cell left it."""
    names = getattr(getattr(function, "func", function), "__globals__", {})
    originals = {
        name: value
        for name, value in names.items()
        if _is_a_generator(value) and type(value) is not random.SystemRandom
    }
    names.update(copy.deepcopy(originals))
    try:
        yield
    finally:
        names.update(originals)


def copy_with_own_data(value: T) -> T:
    copied = copy.copy(value)
    vars(copied).update(copy_of_data(vars(value)))
    return copied


def copy_sharing_weights(model: Any) -> Any:
    """Its modules, hooks, buffers and configs are its own. Its parameters' values take no new memory."""
    return _copy_with(model, lambda weight: weight.detach())


def copy_on(device: "torch.device", model: Any) -> Any:
    """It shares nothing."""

    def copied(weight: "torch.Tensor") -> "torch.Tensor":
        values = weight.widened() if isinstance(weight, scoring.StoredWeight) else weight.detach()
        return values.to(device, copy=True)

    return _copy_with(model, copied).to(device)


def _copy_with(model: Any, values_of: Any) -> Any:
    import torch

    weights = {
        id(weight): torch.nn.Parameter(values_of(weight), requires_grad=weight.is_floating_point())
        for weight in model.parameters()
    }
    return copy.deepcopy(model, memo=weights)
