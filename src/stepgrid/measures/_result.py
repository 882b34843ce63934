"""What a measure gives back for one checkpoint, and the shorter forms that stand for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import pandas as pd
import xarray as xr

from stepgrid._support import described
from stepgrid.errors import RunError

_WHAT_TO_RETURN = "a number or a dict of numbers, a DataFrame, a DataArray, a Dataset or a Result"


@dataclass(frozen=True)
class Result:
    """A measure's result for one checkpoint.

    Attributes:
        metrics: Numbers for the Dataset, by name. NaN means not measured.
        items: A table for `open_items`: a DataFrame, or a dict of columns. Rows are numbered as
            `doc_id`, unless it has such a column.
        arrays: DataArrays with named dimensions, for `open_arrays`: a dict of them, a Dataset, or one.
        samples: Dicts or lines of JSON, which are kept if `log_samples` is set.
        details: A dict that JSON can hold. `combine` is given it, and it stands for the metrics in the
            exported lm-eval results file.
    """

    metrics: Mapping[str, Any] | None = None
    items: pd.DataFrame | Mapping[str, Any] | None = None
    arrays: Mapping[str, xr.DataArray] | xr.Dataset | xr.DataArray | None = None
    _: KW_ONLY
    samples: Sequence[Mapping[str, Any] | str] | None = None
    details: Mapping[str, Any] | None = None


def as_result(returned: Any, label: str) -> Result:
    """Sort whatever a function or measure returned into metrics, items and arrays."""
    if isinstance(returned, Result):
        return returned
    if isinstance(returned, pd.DataFrame):
        return Result(items=returned)
    is_named = isinstance(returned, Mapping) and len(returned) > 0
    metrics, arrays, tables = {}, {}, []
    for name, value in returned.items() if is_named else [("value", returned)]:
        if isinstance(value, pd.DataFrame):
            tables.append(value)
            continue
        if is_array := isinstance(value, xr.DataArray) and value.ndim > 0:
            arrays[str(name if is_named or value.name is None else value.name)] = value
        # An array of one element counts as a number too, as a tensor of one element does.
        if (number := as_number(value)) is not None and (math.isfinite(number) or not is_array):
            metrics[name] = _finite(number, name, label)
        elif not is_array:
            where = f"{name!r} is" if is_named else "it returned"
            raise RunError(
                f"{label} must return {_WHAT_TO_RETURN}, but {where} {described(value)}.{_hint(value)}"
            )
    if len(tables) > 1:
        raise RunError(
            f"{label} returned {len(tables)} tables, and a cell holds one. Join them with pandas.concat."
        )
    return Result(metrics, tables[0] if tables else None, arrays)


def as_number(value: Any) -> float | None:
    """None unless it is a real number, or an array or tensor that holds just one."""
    shape = getattr(value, "shape", None)
    if shape is not None and math.prod(shape) == 1 and hasattr(value, "item"):
        value = value.item()
    return float(value) if isinstance(value, Real) else None


def _finite(number: float, name: object, label: str) -> float:
    if not math.isfinite(number):
        raise RunError(
            f"{label} returned {number} for {name}. If that is meant, return it in Result(metrics=...)."
        )
    return number


def _hint(value: Any) -> str:
    if value is None:
        return " Is a return statement missing?"
    if isinstance(value, pd.Series):
        return " Use its .to_dict(), .to_frame() or .to_xarray()."
    if getattr(value, "shape", None) or isinstance(value, list | tuple):
        return " To keep an array, name its dimensions: xarray.DataArray(values, dims=['layer', ...])."
    return ""
