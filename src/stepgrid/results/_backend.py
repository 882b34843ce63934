"""`xarray.open_dataset(path, engine="stepgrid")`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from stepgrid.results._reading import open_results
from stepgrid.results._store import is_store

_DECODING = ("decode_", "mask_and_scale", "concat_characters", "use_cftime")


class StoreBackend(BackendEntrypoint):
    description = "Open a stepgrid results folder. Further keywords are the selectors of `open_results`."
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None, **selectors: Any
    ) -> xr.Dataset:
        # Values are stored as they are meant, so xarray's options for decoding them have nothing to do.
        selectors = {name: value for name, value in selectors.items() if not name.startswith(_DECODING)}
        return open_results(filename_or_obj, **selectors).drop_vars(drop_variables or [], errors="ignore")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str | os.PathLike) and is_store(Path(filename_or_obj).expanduser())
