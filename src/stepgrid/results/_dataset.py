"""From a frame of cells to the labelled Dataset."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import listing
from stepgrid.errors import InputError
from stepgrid.labels import hyperparameter_columns
from stepgrid.results._cell_results import Provenance
from stepgrid.results._names import (
    CHECKPOINT,
    CHOICE_METRICS,
    DIMENSIONS,
    DIRECTION_OF,
    LOGGED,
    NAN_METRICS,
    RESERVED,
    SHARED_METRICS,
    is_score,
)
from stepgrid.results._pooling import unusual_pooling
from stepgrid.results._records import MetricValues, metric_values, reference_steps
from stepgrid.results._sparse_array import SparseArray
from stepgrid.results._warnings import twin_names

_MOST_BYTES_AT_ONCE = 200e6  # In a larger Dataset, values are laid out only when they are used.
_TOKENS_MAY_DIFFER = 0.01  # Between seeds, as they do where batches vary in length.
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_MODEL = ["family", "size"]
_MODEL_AT_STEP = ["family", "size", "step"]
_TEXT_WHERE_ABSENT = {"status": "absent", "error": "", "method": ""}


def build_dataset(
    cells: pd.DataFrame,
    *,
    chunks: Any = None,
    order: Mapping[str, list[str]] | None = None,
    source: str | None = None,
) -> xr.Dataset:
    """`cells` has one row for each cell. Families and tasks come as they first appear, or in `order`.

    Given the address of their store as `source`, the Dataset's `encoding` says where to find their items.
    """
    cells = cells.reset_index(drop=True)
    metrics = metric_values(cells)
    layout = _Layout(cells, order or {}, chunks, len({*metrics, *SHARED_METRICS, *_TEXT_WHERE_ABSENT}))
    described = [*DIMENSIONS, "about", "status", "version", "commit", "weights", "order", "time"]
    oldest_first = cells[described].sort_values(["order", "time"], kind="stable")
    abouts = _task_descriptions(oldest_first)
    chances = [abouts.get(task, {}).get("chance") for task in layout.labels["task"]]
    coords: dict[str, Any] = {
        **layout.labels,
        **_size_coordinates(cells, layout),
        **_weight_coordinates(oldest_first, layout),
        "chance": ("task", np.array(chances, dtype=float)),
    }
    variables = _metric_variables(metrics, layout, abouts) | _text_variables(cells, layout)
    coords |= {
        name: values
        for name, values in _cell_coordinates(cells, layout, metrics).items()
        if name not in variables
    }
    taken = {*RESERVED, *variables, *coords}
    hyperparameters = hyperparameter_columns(layout.labels["family"].tolist(), taken=taken)
    for name, values in hyperparameters.items():
        coords[name] = "family", np.array(values, dtype=object if isinstance(values[0], str) else None)
    dataset = xr.Dataset(variables, coords, _attrs(cells, abouts))
    if source:
        keys = cells.groupby("task", observed=True)["key"].unique()
        dataset.encoding = {"source": source, "keys": keys.map(list).to_dict()}
        compared = cells.loc[cells["reference"] != "", ["step", "reference"]].drop_duplicates()
        dataset.encoding["references"] = list(compared.itertuples(index=False, name=None))
    return dataset


class _Layout:
    """The labels along the five dimensions, and each row's place among them."""

    def __init__(
        self, cells: pd.DataFrame, order: Mapping[str, list[str]], chunks: Any, n_variables: int
    ) -> None:
        labels = {
            "family": list(cells["family"].unique()),
            "size": _ordered_sizes(cells),
            "seed": np.unique(cells["seed"]),
            "step": np.unique(cells["step"]),
            "task": list(cells["task"].unique()),
            **order,
        }
        self.labels = {
            name: np.array(values, dtype=int if name in ("seed", "step") else object)
            for name, values in labels.items()
        }
        # [dimension, row]
        self._places = np.stack(
            [_positions(cells[name], self.labels[name]) for name in DIMENSIONS], dtype=np.int32
        )
        self._shape = tuple(len(self.labels[name]) for name in DIMENSIONS)
        self._chunks = None if chunks is None else _normalised_chunks(chunks, self._shape)
        self._is_large = 8 * n_variables * math.prod(self._shape) > _MOST_BYTES_AT_ONCE

    def coordinate(self, values: pd.Series, fill: Any, dims: list[str]) -> xr.Variable:
        """Values of some rows, spread over some of the dimensions."""
        axes = [DIMENSIONS.index(name) for name in dims]
        array = np.full([self._shape[axis] for axis in axes], fill, dtype=object if fill == "" else float)
        array[tuple(self._places[axis, values.index] for axis in axes)] = values.to_numpy()
        return xr.Variable(dims, array)

    def variable(self, rows: np.ndarray, values: np.ndarray, fill: Any) -> xr.Variable:
        """Values of some rows, spread over all five dimensions: now, on first use, or chunk by chunk."""
        scattered = SparseArray(self._shape, self._places, rows, values, fill)
        if self._chunks is not None:
            return xr.Variable(DIMENSIONS, scattered.in_chunks(self._chunks))
        return xr.Variable(DIMENSIONS, scattered.on_demand() if self._is_large else scattered.whole())


def _task_descriptions(oldest_first: pd.DataFrame) -> dict[str, Any]:
    described = oldest_first[oldest_first["about"] != ""].drop_duplicates("task", keep="last")
    return {row.task: json.loads(row.about) for row in described.itertuples()}


def _size_coordinates(cells: pd.DataFrame, layout: _Layout) -> dict[str, xr.Variable]:
    known = (
        cells[[*CHECKPOINT, "params", "tokens"]].assign(is_logged=cells["method"] == LOGGED).drop_duplicates()
    )
    by_step = known.groupby(_MODEL_AT_STEP, observed=True)
    tokens = _tokens_by_step(known[~known["is_logged"]], known).fillna(_tokens_by_step(known, known))
    most_params = known.groupby(_MODEL, observed=True)["params"].transform("max")
    params_at_step = by_step["params"].transform("max").fillna(most_params)  # A model can grow as it trains.
    return {
        "params": layout.coordinate(most_params, np.nan, _MODEL),
        "tokens": layout.coordinate(tokens, np.nan, _MODEL_AT_STEP),
        "flops": layout.coordinate(6 * params_at_step * tokens, np.nan, _MODEL_AT_STEP),
    }


def _tokens_by_step(sources: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """For each row. The coordinate has no seed dimension, so it is unknown where seeds differ by much."""
    counts = (
        sources["tokens"].reindex(rows.index).groupby([rows[name] for name in _MODEL_AT_STEP], observed=True)
    )
    least, most = counts.transform("min"), counts.transform("max")
    return ((least + most) / 2).where(most - least <= _TOKENS_MAY_DIFFER * most)


def _weight_coordinates(oldest_first: pd.DataFrame, layout: _Layout) -> dict[str, xr.Variable]:
    is_known = (oldest_first["version"] != "") | (oldest_first["commit"] != "")
    fetched = oldest_first[is_known & (oldest_first["status"] != "pending")]
    newest = fetched.drop_duplicates(CHECKPOINT, keep="last")
    newest_with_weights = fetched[fetched["weights"] != ""].drop_duplicates(CHECKPOINT, keep="last")
    return {
        "commit": layout.coordinate(newest["commit"], "", CHECKPOINT),
        "same_weights_as": layout.coordinate(twin_names(newest_with_weights), "", CHECKPOINT),
    }


def _cell_coordinates(cells: pd.DataFrame, layout: _Layout, metrics: Iterable[str]) -> dict[str, xr.Variable]:
    """Each is there only if it says something of some cell."""
    coordinates, steps = {}, reference_steps(cells).to_numpy()
    if len(rows := np.flatnonzero(~np.isnan(steps))):
        coordinates["reference_step"] = layout.variable(rows, steps[rows], np.nan)
    if len(rows := np.flatnonzero(cells.get("may_be_wrong", []))):
        coordinates["may_be_wrong"] = layout.variable(rows, np.ones(len(rows), bool), False)
    nan_by_row = defaultdict(list)
    for metric, found in sorted(metric_values(cells, list(filter(is_score, metrics)), nan=True).items()):
        for row in found.rows.tolist():
            nan_by_row[row].append(metric)
    if nan_by_row:
        texts = np.array(["/".join(names) for names in nan_by_row.values()], dtype=object)
        coordinates[NAN_METRICS] = layout.variable(np.array(list(nan_by_row)), texts, "")
    return coordinates


def _metric_variables(
    metrics: Mapping[str, MetricValues], layout: _Layout, abouts: Mapping[str, Any]
) -> dict[str, xr.Variable]:
    directions, variables = _directions(abouts.values()), {}
    for name in [*sorted(set(metrics) - set(SHARED_METRICS)), *SHARED_METRICS]:
        rows, values = metrics.get(name, MetricValues(np.empty(0, int), np.empty(0)))
        variables[name] = layout.variable(rows, values, np.nan)
        if name in directions:
            # Arithmetic keeps attributes, so the second says which metric the first is true of.
            variables[name].attrs = {
                "higher_is_better": directions[name],
                DIRECTION_OF + name: directions[name],
            }
    return variables


def _text_variables(cells: pd.DataFrame, layout: _Layout) -> dict[str, xr.Variable]:
    variables = {}
    for name, fill in _TEXT_WHERE_ABSENT.items():
        rows, texts = np.flatnonzero(cells[name] != fill), cells[name].cat
        variables[name] = layout.variable(
            rows, texts.categories.to_numpy(object)[texts.codes.to_numpy()[rows]], fill
        )
    return variables


def _normalised_chunks(chunks: Any, shape: tuple[int, ...]) -> Any:
    from dask.array.core import normalize_chunks

    if isinstance(chunks, Mapping):
        if unknown := set(chunks) - set(DIMENSIONS):
            raise InputError(f"chunks names {listing(unknown)}. Use {listing(DIMENSIONS)}.")
        chunks = tuple(chunks.get(name, -1 if chunks else "auto") for name in DIMENSIONS)
    return normalize_chunks(chunks, shape, dtype=np.dtype(float))


def _positions(column: pd.Series, labels: np.ndarray) -> np.ndarray:
    index = pd.Index(labels)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return index.get_indexer(column.cat.categories)[column.cat.codes]
    return index.get_indexer(column)


def _ordered_sizes(cells: pd.DataFrame) -> list[str]:
    """By parameter count; failing that, by the count that the label spells; then by name."""
    params = cells.groupby("size", observed=True)["params"].max()

    def count(size: str) -> float:
        return count_in(size) if math.isnan(params[size]) else params[size]

    return sorted(params.index, key=lambda size: (count(size), size))


def count_in(size: str) -> float:
    """The parameters that a label such as 1.4b spells. Infinite if it spells none."""
    spelled = re.search(r"(\d+\.?\d*)([kmbt]?)$", size.lower())
    return float(spelled[1]) * _SCALES.get(spelled[2], 1) if spelled else math.inf


def _directions(abouts: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """Whether higher is better, where the tasks agree. It is 1 or 0, since NetCDF has no booleans."""
    votes = defaultdict(set)
    for about in [{"higher_is_better": CHOICE_METRICS}, *abouts]:
        for name, higher in about["higher_is_better"].items():
            votes[name].add(int(higher))
    return {name: vote.pop() for name, vote in votes.items() if len(vote) == 1}


def _attrs(cells: pd.DataFrame, abouts: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    versions = defaultdict(set)
    for text in filter(None, cells["software"].unique()):
        for name, version in Provenance.facts_in(text).items():
            versions[name].add(version)
    groups = {task: about["members"] for task, about in abouts.items() if about["members"]}
    pooling = unusual_pooling(cells)
    return {
        **({"pooling": json.dumps(pooling, sort_keys=True)} if pooling else {}),
        **{name: ", ".join(sorted(found)) for name, found in sorted(versions.items())},
        "settings": json.dumps({task: a["settings"] for task, a in abouts.items()}, sort_keys=True),
        "groups": json.dumps(groups, sort_keys=True),
        "scoring_paths": ", ".join(sorted(filter(None, cells["path"].unique()))),
    }
