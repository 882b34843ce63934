"""A cell's arrays as they are stored: one .npz file, and a description in the cell's record."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing
from stepgrid.errors import RunError
from stepgrid.results._names import CHECKPOINT, metric_name

_TAKEN = [*CHECKPOINT, "params", "tokens", "flops"]  # `open_arrays` adds these.
# Readers of NetCDF and Zarr would take these attributes as orders to change the values.
_DECODING = {"scale_factor", "add_offset", "missing_value", "_FillValue", "_Unsigned", "dtype", "coordinates"}


@dataclass(frozen=True)
class StoredArray:
    """Enough is known of it to lay out a Dataset without opening its file."""

    file: str
    member: str
    dims: list[str]
    shape: list[int]
    dtype: str
    attrs: dict[str, Any]
    is_coordinate: bool
    digest: str  # Of a coordinate's values, so that equal ones are read only once.

    def read(self, file: IO[bytes]) -> np.ndarray:
        with np.load(file, allow_pickle=False) as archive:
            return archive[self.member]


def to_array_set(arrays: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """A measure's arrays as one Dataset, in memory, and in types that .npz, NetCDF and Zarr all hold."""
    named = {metric_name(str(name)): _with_plain_coordinates(array) for name, array in arrays.items()}
    if len(named) < len(arrays):
        raise RunError(f"The arrays {listing(arrays)} would be stored as only {listing(named)}. Rename one.")
    try:
        dataset = xr.Dataset(named).compute()
    except ValueError as error:
        shapes = (f"{name} {dict(array.sizes)}" for name, array in named.items())
        raise RunError(
            f"The arrays do not fit together: {listing(shapes)}. Give dimensions that differ different "
            f"names. ({str(error).splitlines()[0]})"
        ) from None
    for name in [*dataset.dims, *dataset.variables]:
        if name in _TAKEN or not isinstance(name, str) or "/" in name:
            raise RunError(
                f"An array, dimension or coordinate cannot be named {name!r}. Use text with no slash, "
                f"other than {listing(_TAKEN, 10)}, which stepgrid adds."
            )
    variables = {name: _plain(str(name), variable) for name, variable in dataset.variables.items()}
    if clashes := [name for name in named if name in dataset.coords or name in dataset.dims]:
        raise RunError(f"The array {clashes[0]!r} has the name of a dimension or coordinate. Rename it.")
    return xr.Dataset({name: variables[name] for name in named}, {n: variables[n] for n in dataset.coords})


def _with_plain_coordinates(array: xr.DataArray) -> xr.DataArray:
    if len(set(array.dims)) < array.ndim:
        raise RunError(f"An array has the dimensions {array.dims}. Name them apart, as in 'query' and 'key'.")
    array = array.reset_index(
        [dim for dim in array.dims if isinstance(array.indexes.get(dim), pd.MultiIndex)]
    )
    # Selecting leaves scalar ones behind, and two arrays from different selections would then conflict.
    return array.drop_vars([name for name, values in array.coords.items() if not values.ndim])


def _plain(name: str, variable: xr.Variable) -> xr.Variable:
    values = variable.values.copy()  # It may be a view of weights that a later task changes.
    if values.dtype.kind in "OT" and all(isinstance(value, str) for value in values.flat):
        values = np.array(values.tolist(), dtype=str)
    elif values.dtype.kind not in "biufcU" and np.can_cast(values.dtype, np.float32):  # such as bfloat16
        values = values.astype(np.float32)
    elif values.dtype.kind in "fc":  # NetCDF has neither half nor extended precision.
        single, double = (
            (np.float32, np.float64) if values.dtype.kind == "f" else (np.complex64, np.complex128)
        )
        values = values.astype(single if np.can_cast(values.dtype, single) else double, copy=False)
    if values.dtype.kind not in "biufcU":
        raise RunError(f"The array {name!r} has the dtype {values.dtype}. Give it numbers or text.")
    attrs = {str(key): np.asarray(v).item() for key, v in variable.attrs.items() if isinstance(v, str | Real)}
    attrs = {key: int(v) if isinstance(v, bool) else v for key, v in attrs.items() if key not in _DECODING}
    return xr.Variable(variable.dims, values, attrs)


def encode_arrays(arrays: xr.Dataset) -> bytes:
    """The file's content. Users' names stay out of the archive."""
    content = io.BytesIO()
    np.savez_compressed(content, *map(_stored_values, arrays.variables.values()))
    return content.getvalue()


def describe_arrays(arrays: xr.Dataset, file: str) -> str:
    """The JSON for the record."""
    described = {}
    for number, (name, variable) in enumerate(arrays.variables.items()):
        values, is_coordinate = _stored_values(variable), name in arrays.coords
        stored = StoredArray(
            file=file,
            member=f"arr_{number}",
            dims=list(map(str, variable.dims)),
            shape=list(variable.shape),
            dtype=values.dtype.str,
            attrs=variable.attrs,
            is_coordinate=is_coordinate,
            digest=hashlib.sha256(values.tobytes()).hexdigest()[:16] if is_coordinate else "",
        )
        described[name] = asdict(stored)
    return json.dumps(described)


def _stored_values(variable: xr.Variable) -> np.ndarray:
    """xarray keeps the text of an index as Python objects, which NumPy could only pickle."""
    return variable.values.astype(str) if variable.values.dtype.hasobject else variable.values


def stored_arrays(description: str) -> dict[str, StoredArray]:
    """From a record's `arrays` column."""
    return {name: StoredArray(**fields) for name, fields in json.loads(description or "{}").items()}
