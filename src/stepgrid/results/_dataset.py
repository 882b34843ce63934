"""From a frame of cells to the labelled Dataset."""

import json
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import counted, listing, warn
from stepgrid.errors import InputError
from stepgrid.results._records import CHECKPOINT, CHOICE_METRICS, COUNTS, DIMENSIONS, METRIC

HIGH_TIE_RATE = 0.1
_HEADLINES = [
    "acc",
    "exact_match",
    "bits_per_byte",  # before loss, which cannot be compared between tokenizers
    "loss",
    "perplexity",
    "pct_stereotype",
    "reward",
    "overlap",
    "acquired",
    "count_match",
    "boundary_precision",
]
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}


def build(
    frame: pd.DataFrame, *, chunks: Any = None, order: Mapping[str, list[str]] | None = None
) -> xr.Dataset:
    """`frame` has one row for each cell. Families and tasks come as they first appear, or in `order`."""
    frame = frame.reset_index(drop=True)
    models = frame.groupby(["family", "size"], observed=True)["params"].max()
    labels = {
        "family": list(frame["family"].unique()),
        "size": _ordered_sizes(models),
        "seed": np.unique(frame["seed"]),
        "step": np.unique(frame["step"]),
        "task": list(frame["task"].unique()),
        **(order or {}),
    }
    coords: dict[str, Any] = {
        name: np.array(values, dtype=int if name in ("seed", "step") else object)
        for name, values in labels.items()
    }
    codes = {name: _codes(frame[name], coords[name]) for name in DIMENSIONS}
    shape = {name: len(coords[name]) for name in DIMENSIONS}

    def spread(values: pd.Series, fill: Any, dims: list[str]) -> tuple[list[str], np.ndarray]:
        """`values` is indexed by rows of the frame."""
        array = np.full([shape[d] for d in dims], fill, dtype=object if fill == "" else float)
        array[tuple(codes[d][values.index] for d in dims)] = values.to_numpy()
        return dims, array

    checkpoints = frame.sort_values("time", kind="stable")
    fetched = checkpoints[(checkpoints["version"] != "") | (checkpoints["commit"] != "")]
    scored = fetched.drop_duplicates(CHECKPOINT, keep="last")
    weighed = fetched[fetched["weights"] != ""].drop_duplicates(CHECKPOINT, keep="last")
    known = frame[[*CHECKPOINT, "params", "tokens"]].drop_duplicates()
    tokens = known.groupby(["family", "size", "step"], observed=True)["tokens"]
    agreed = tokens.transform("max").where(tokens.transform("nunique") == 1)
    params = known.groupby(["family", "size"], observed=True)["params"].transform("max")
    # A model can grow as it trains.
    at_step = (
        known.groupby(["family", "size", "step"], observed=True)["params"].transform("max").fillna(params)
    )
    described = checkpoints[checkpoints["about"] != ""].drop_duplicates("task", keep="last")
    abouts = {row.task: json.loads(row.about) for row in described.itertuples()}
    coords |= {
        "params": spread(params, np.nan, ["family", "size"]),
        "tokens": spread(agreed, np.nan, ["family", "size", "step"]),
        "flops": spread(6 * at_step * agreed, np.nan, ["family", "size", "step"]),
        "commit": spread(scored["commit"], "", CHECKPOINT),
        "same_weights_as": spread(_twins(weighed), "", CHECKPOINT),
        "chance": (
            "task",
            np.array([abouts.get(task, {}).get("chance") for task in coords["task"]], dtype=float),
        ),
    }

    place = _Placer(codes, shape, chunks)
    columns = {n.removeprefix(METRIC): frame[n] for n in frame if n.startswith(METRIC)}
    measured = sorted(n for n, values in columns.items() if values.notna().any())
    always = [*CHOICE_METRICS, *COUNTS]
    directions = _directions(abouts.values())
    variables = {}
    for name in [*(name for name in measured if name not in always), *always]:
        values = columns[name].to_numpy() if name in columns else np.full(len(frame), np.nan)
        attrs = {"higher_is_better": directions[name]} if name in directions else {}
        variables[name] = (DIMENSIONS, place(values, np.nan), attrs)
    for name, fill in {"status": "absent", "error": "", "method": ""}.items():
        texts = frame[name].cat.categories.to_numpy(dtype=object)[frame[name].cat.codes]
        variables[name] = (DIMENSIONS, place(texts, fill), {})
    return xr.Dataset(variables, coords, _attrs(frame, abouts))


def warn_of_doubts(frame: pd.DataFrame) -> None:
    """Numbers that were computed rightly, but may not mean what they seem to."""
    scored = frame[frame["weights"] != ""].drop_duplicates(CHECKPOINT, keep="last")
    # Steps 0 and 1 are equal wherever the first learning rate is 0, as are runs from one start.
    if suspects := [rows for rows in _sharing_weights(scored) if rows["step"].max() > 1]:
        groups = (" = ".join(map(checkpoint_name, rows.head(4).itertuples())) for rows in suspects)
        warn(
            f"Different checkpoints have an identical weight file, so some may be mislabelled: "
            f"{listing(groups, 3)}. See ds['same_weights_as'], or run `stepgrid audit`."
        )
    if f"{METRIC}tie_rate" in frame:
        tied = frame[frame[f"{METRIC}tie_rate"] >= HIGH_TIE_RATE]
        if len(tied):
            warn(
                f"In {counted(len(tied), 'cell')} of {listing(tied['task'].unique(), 3)}, the best "
                f"choices tie on {HIGH_TIE_RATE:.0%} or more of the items. lm-eval's tasks give a "
                "tie to the first choice, which can inflate accuracy. See ds['tie_rate']."
            )


def metric_names(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name, values in dataset.items() if values.dtype.kind == "f"]


def main_metric(dataset: xr.Dataset, task: Any) -> str | None:
    """The metric that a reader would look at first, among those that some tasks have values for."""
    own = [n for n in metric_names(dataset) if "_stderr" not in n and n not in [*COUNTS, *CHOICE_METRICS]]
    ranked = sorted(own, key=lambda name: _HEADLINES.index(name) if name in _HEADLINES else len(_HEADLINES))
    return next((name for name in ranked if dataset[name].sel(task=task).notnull().any()), None)


def group_members(dataset: xr.Dataset) -> set[str]:
    """The tasks for which a group that has a score of its own can stand."""
    tasks, members = set(np.ravel(dataset["task"])), set()
    for group, inside in json.loads(dataset.attrs.get("groups", "{}")).items():
        if group in tasks and main_metric(dataset, group):
            settings = group[len(group.partition("[")[0]) :]
            members |= {member + settings for member in inside}
    return members & tasks


def checkpoint_name(row: Any) -> str:
    return f"{row.family}/{row.size}/seed{row.seed}/step{row.step}"


class _Placer:
    """Puts a value per row in its place among all five dimensions, now or chunk by chunk."""

    def __init__(self, codes: Mapping[str, np.ndarray], shape: Mapping[str, int], chunks: Any) -> None:
        self._codes, self._shape = np.stack(list(codes.values())), tuple(shape.values())
        self._chunks = None
        if chunks is not None:
            from dask.array.core import normalize_chunks

            if isinstance(chunks, Mapping):
                if unknown := set(chunks) - set(DIMENSIONS):
                    raise InputError(f"chunks names {listing(unknown)}. Use {listing(DIMENSIONS)}.")
                chunks = tuple(chunks.get(name, -1 if chunks else "auto") for name in DIMENSIONS)
            self._chunks = normalize_chunks(chunks, self._shape, dtype=np.dtype(float))

    def __call__(self, values: np.ndarray, fill: Any) -> Any:
        block = partial(_block, self._codes, values, fill)
        if self._chunks is None:
            return block([(0, length) for length in self._shape])
        import dask.array

        return dask.array.map_blocks(
            lambda block_info: block(block_info[None]["array-location"]),
            name=f"stepgrid-results-{uuid.uuid4().hex}",
            chunks=self._chunks,
            meta=np.empty((0,) * len(DIMENSIONS), dtype=values.dtype),
        )


def _block(codes: np.ndarray, values: np.ndarray, fill: Any, bounds: Any) -> np.ndarray:
    starts, stops = np.array(bounds).T[:, :, None]
    inside = ((starts <= codes) & (codes < stops)).all(axis=0)
    array = np.empty((stops - starts)[:, 0], dtype=values.dtype)
    array.fill(fill)  # unlike np.full, shares one string among all cells
    array[tuple(codes[:, inside] - starts)] = values[inside]
    return array


def _codes(column: pd.Series, labels: np.ndarray) -> np.ndarray:
    index = pd.Index(labels)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return index.get_indexer(column.cat.categories)[column.cat.codes]
    return index.get_indexer(column)


def _ordered_sizes(models: pd.Series) -> list[str]:
    """By parameter count; failing that, by the count that the label spells; then by name."""
    params = models.groupby(level="size", observed=True).max()

    def count(size: str) -> float:
        if not math.isnan(params[size]):
            return params[size]
        spelled = re.search(r"(\d+\.?\d*)([kmbt]?)$", size.lower())
        return float(spelled[1]) * _SCALES.get(spelled[2], 1) if spelled else math.inf

    return sorted(params.index, key=lambda size: (count(size), size))


def _sharing_weights(checkpoints: pd.DataFrame) -> list[pd.DataFrame]:
    holders = defaultdict(list)
    for row, hashes in enumerate(checkpoints["weights"]):
        for file_hash in set(hashes.split()):
            holders[file_hash].append(row)
    groups = dict.fromkeys(tuple(rows) for rows in holders.values() if len(rows) > 1)
    return [checkpoints.iloc[list(rows)].sort_values(["step", "seed"]) for rows in groups]


def _twins(checkpoints: pd.DataFrame) -> pd.Series:
    """For each checkpoint that shares a weight file, the name of the earliest other that has it."""
    twins: dict[int, str] = {}
    for rows in _sharing_weights(checkpoints):
        first, second = map(checkpoint_name, rows.head(2).itertuples())
        twins |= dict.fromkeys(rows.index, first) | {rows.index[0]: second}
    return pd.Series(twins.values(), index=pd.Index(twins, dtype=int), dtype=object)


def _directions(abouts: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """1 or 0, since NetCDF has no boolean attributes. Left out where tasks disagree."""
    votes = defaultdict(set)
    for about in [{"higher_is_better": CHOICE_METRICS}, *abouts]:
        for name, higher in about["higher_is_better"].items():
            votes[name].add(int(higher))
    return {name: vote.pop() for name, vote in votes.items() if len(vote) == 1}


def _attrs(frame: pd.DataFrame, abouts: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    versions = defaultdict(set)
    for text in filter(None, frame["software"].unique()):
        for library, version in json.loads(text).items():
            versions[f"{library}_version"].add(version)
    groups = {task: about["members"] for task, about in abouts.items() if about["members"]}
    return {
        **{name: ", ".join(sorted(found)) for name, found in sorted(versions.items())},
        "settings": json.dumps({task: a["settings"] for task, a in abouts.items()}, sort_keys=True),
        "groups": json.dumps(groups, sort_keys=True),
        "scoring_paths": ", ".join(sorted(filter(None, frame["path"].unique()))),
    }
