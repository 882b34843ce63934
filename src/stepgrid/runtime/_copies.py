"""Copies for a user's code to change as it likes."""

import copy
import dataclasses
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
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
    return _copy_with(model, lambda weight: weight if _is_stored(weight) else weight.detach())


def copy_on(device: "torch.device", model: Any) -> Any:
    """It shares nothing."""
    return _copy_with(model, partial(copy_of_weight, device)).to(device)


def copy_of_weight(device: "torch.device", weight: Any) -> "torch.Tensor":
    values = weight.widened() if _is_stored(weight) else weight.detach()
    return values.to(device, copy=True)


class CopiedWeights(Mapping[str, "torch.Tensor"]):
    """A model's state dict. Each look-up makes a copy on the device."""

    def __init__(self, model: Any, device: "torch.device") -> None:
        self._weights, self._device = model.state_dict(keep_vars=True), device

    def __getitem__(self, name: str) -> "torch.Tensor":
        return copy_of_weight(self._device, self._weights[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


def _is_stored(weight: Any) -> bool:
    return isinstance(weight, scoring.StoredWeight)


def _copy_with(model: Any, values_of: Any) -> Any:
    import torch

    def copied(weight: Any) -> Any:
        values = values_of(weight)
        return values if _is_stored(values) else torch.nn.Parameter(values, weight.is_floating_point())

    return copy.deepcopy(model, memo={id(weight): copied(weight) for weight in model.parameters()})
