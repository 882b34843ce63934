"""The report's pictures of arrays: a heat map and curves for each run."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import xarray as xr

from stepgrid.analysis.plots import plot
from stepgrid.errors import InputError
from stepgrid.labels import run_name
from stepgrid.results import CHECKPOINT, RUN

_MOST_ENTRIES = 4096  # Of one checkpoint's array. A larger one has a value for each token, say.
_MOST_PAIRS = 200  # Of an array and a run. Each takes about 60 kB.
_TOO_LARGE = "It is left out to keep this page small."


class Picture(NamedTuple):
    title: str
    images: dict[str, dict[str, str]]  # By run and by kind of plot, a PNG in base64.
    problem: str = ""  # Why it is not drawn.


def pictures_of(arrays_by_task: Mapping[str, xr.Dataset]) -> list[Picture]:
    pictures: list[Picture] = []
    for task, arrays in arrays_by_task.items():
        for name in (str(name) for name, values in arrays.items() if values.dtype.kind in "biuf"):
            room = _MOST_PAIRS - sum(len(picture.images) for picture in pictures)
            # However many runs there are, the first array is drawn.
            pictures.append(_picture(f"{task}: {name}", arrays[[name]], room if pictures else math.inf))
    return pictures


def _picture(title: str, array: xr.Dataset, room: float) -> Picture:
    if math.prod(size for dim, size in array.sizes.items() if dim not in CHECKPOINT) > _MOST_ENTRIES:
        return Picture(title, {}, _TOO_LARGE)
    runs = dict(_runs_of(array))
    if len(runs) > room:
        return Picture(title, {}, _TOO_LARGE)
    try:
        images = {
            name: {kind: _png(run, kind) for kind in ("heatmap", "curves")} for name, run in runs.items()
        }
    except InputError as error:
        return Picture(title, {}, str(error))
    return Picture(title, images, "" if images else "It has no values.")


def _runs_of(array: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    for labels in product(*(array[dim].values.tolist() for dim in RUN)):
        run = array.sel({dim: [label] for dim, label in zip(RUN, labels, strict=True)}).compute()
        if run.notnull().to_dataarray().any():
            yield run_name(*labels), run


def _png(array: xr.Dataset, kind: str) -> str:
    import matplotlib.pyplot as plt

    [name] = array.data_vars
    figure, content = plot(array, str(name), kind=kind), io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    plt.close(figure)
    return base64.b64encode(content.getvalue()).decode()
