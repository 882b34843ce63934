"""The report's pictures of arrays."""

import base64
import io
import math
from collections.abc import Mapping
from typing import NamedTuple

import xarray as xr

from stepgrid.analysis._plots import plot
from stepgrid.errors import InputError
from stepgrid.results import CHECKPOINT

_MOST_ENTRIES = 4096  # Of one checkpoint's array. A larger one has a value for each token, say.
_MOST_ARRAYS = 40


class Picture(NamedTuple):
    title: str
    images: dict[str, str]  # A PNG in base64, by the kind of plot.
    problem: str = ""  # Why it is not drawn.


def pictures_of(arrays_by_task: Mapping[str, xr.Dataset]) -> list[Picture]:
    pictures: list[Picture] = []
    for task, arrays in arrays_by_task.items():
        for name, values in arrays.items():
            if values.dtype.kind not in "biuf":
                continue
            title = f"{task}: {name}"
            entries = math.prod(size for dim, size in values.sizes.items() if dim not in CHECKPOINT)
            if entries > _MOST_ENTRIES or sum(bool(own.images) for own in pictures) == _MOST_ARRAYS:
                pictures.append(Picture(title, {}, "It is left out to keep this page small."))
                continue
            try:
                loaded = arrays[[name]].compute()
                pictures.append(
                    Picture(title, {kind: _png(loaded, str(name), kind) for kind in ("heatmap", "curves")})
                )
            except InputError as error:
                pictures.append(Picture(title, {}, str(error)))
    return pictures


def _png(arrays: xr.Dataset, name: str, kind: str) -> str:
    import matplotlib.pyplot as plt

    figure, content = plot(arrays, name, kind=kind), io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    plt.close(figure)
    return base64.b64encode(content.getvalue()).decode()
