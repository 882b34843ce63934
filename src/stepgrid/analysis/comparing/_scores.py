"""One metric's scores, cell by cell, from a table of items or from a Dataset."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import nearest
from stepgrid.analysis._inputs import check_metric, standard_error, with_all_dimensions
from stepgrid.analysis.items import Columns, GroupedRows, Key, as_dask
from stepgrid.analysis.judging import with_diverged_as
from stepgrid.errors import InputError
from stepgrid.labels import step_name
from stepgrid.results import (
    BY_ITEM,
    DIMENSIONS,
    columns_for,
    has_values,
    is_perplexity,
    usual_count,
    weighted_values,
)

_OF_A_CORPUS = (
    "{metric} is a score of a whole corpus, which no mean of items gives. To compare it over seeds, give "
    "the Dataset in place of the items."
)


@dataclass(frozen=True)
class Scores:
    """Of some cells, on the items that all of them have. A perplexity is held as its logarithm."""

    values: np.ndarray  # [cell, item]
    weights: np.ndarray  # Likewise, such as each item's tokens.
    clusters: np.ndarray  # [item], numbered from 0.
    errors: np.ndarray | None  # [cell]. Of a Dataset, whose cells are each one item with a standard error.

    def by_cluster(self) -> np.ndarray:
        """[cell, cluster]. A row's mean is the cell's score, and its spread gives that score's error.

        A score is a ratio of sums, so each cluster stands for what it adds to that, to first order.
        """
        count = self.clusters.max() + 1
        table = np.empty((len(self.values), count))
        for row, values, weights in zip(table, self.values, self.weights, strict=True):
            mean = np.average(values, weights=weights)
            row[:] = (
                mean + np.bincount(self.clusters, weights * (values - mean), count) * count / weights.sum()
            )
        return table


class ScoresByCell:
    """It reads a bounded number of rows at a time."""

    def __init__(
        self,
        source: Any,
        metric: str,
        cluster: str | None = None,
        relabel: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
    ) -> None:
        self.metric = metric
        if isinstance(source, xr.Dataset):
            if cluster:
                raise InputError("cluster= needs the table from open_items, and not a Dataset.")
            table = _cells_as_items(source, metric)
            table = as_dask(table, list(table))
        else:
            table = _prepared(source, metric, cluster)
            table = table.map_partitions(relabel, meta=table._meta) if relabel else table
        self._rows = GroupedRows(table, DIMENSIONS, list(table.columns[len(DIMENSIONS) :]), "value")
        self.cells: list[Key] = sorted(self._rows.sizes)
        if not self.cells:
            raise InputError(f"No item has a value for {metric!r}.")

    def gather(self, requests: Sequence[Sequence[Key]]) -> Iterator[Scores]:
        """For each list of one task's cells in turn."""
        for cells, groups in zip(requests, self._rows.gather(requests), strict=True):
            yield self._on_shared_items(cells, groups)

    def _on_shared_items(self, cells: Sequence[Key], groups: list[Columns]) -> Scores:
        task, first = cells[0][-1], groups[0]
        if any(np.isnan(group["weight"]).any() for group in groups):
            raise InputError(_OF_A_CORPUS.format(metric=f"{self.metric} of {task}"))
        if "definition" in first and len({frozenset(np.unique(group["definition"])) for group in groups}) > 1:
            raise InputError(
                f"{task} was edited between these cells, so their items or prompts differ. Evaluate all "
                "of them again."
            )
        doc_ids = [pd.Index(group["doc_id"].astype(np.int64)) for group in groups]
        if twice := [cell for cell, ids in zip(cells, doc_ids, strict=True) if not ids.is_unique]:
            raise InputError(
                f"Some item of {task} occurs twice at {step_name(*twice[0][:4])}. Drop the duplicates."
            )
        shared = reduce(pd.Index.intersection, doc_ids)
        rows = [slice(None) if ids.equals(shared) else ids.get_indexer(shared) for ids in doc_ids]

        def stacked(name: str) -> np.ndarray:
            return np.stack([group[name][own] for group, own in zip(groups, rows, strict=True)])

        clusters = (
            pd.factorize(first["cluster"][rows[0]])[0] if "cluster" in first else np.arange(len(shared))
        )
        if (clusters < 0).any():
            raise InputError(
                f"Some items of {task} are in no cluster. Fill that column in, or leave the task out."
            )
        errors = stacked("error")[:, 0] if "error" in first else None
        return Scores(stacked("value"), stacked("weight"), clusters, errors)


def _cells_as_items(dataset: xr.Dataset, metric: str) -> pd.DataFrame:
    check_metric(dataset, metric)
    dataset = with_all_dimensions(dataset)
    values, errors = with_diverged_as(np.inf, dataset, metric).values, standard_error(dataset, metric)
    places = np.nonzero(~np.isnan(values))
    labels = {name: dataset[name].values[at] for name, at in zip(DIMENSIONS, places, strict=True)}
    value, error = values[places], np.nan if errors is None else errors.values[places]
    if is_perplexity(metric):
        with np.errstate(all="ignore"):
            value, error = np.log(value), error / value
    return pd.DataFrame(labels).assign(doc_id=0, value=value, weight=1.0, error=error)


def _prepared(items: Any, metric: str, cluster: str | None) -> Any:
    """The labels, and then columns of numbers."""
    known = list(getattr(items, "columns", ()))
    if known and usual_count(metric, known, has_column=metric in known) is None and "pooling" not in known:
        rename = " If you mean the mean of the items' own scores, rename their column." * (metric in known)
        raise InputError(_OF_A_CORPUS.format(metric=metric) + rename)
    if known and cluster is not None and cluster not in known:
        raise InputError(
            f"The items have no column {cluster!r} to cluster by. For the data's own columns, open them with "
            f"text=True. {nearest(cluster, known)}"
        )
    optional = [*columns_for(metric), "pooling", "definition", *([cluster] if cluster else [])]
    missing = [] if known and has_values(items, metric) else [metric]
    table = as_dask(items, [*DIMENSIONS, "doc_id", *missing, *(name for name in optional if name in known)])
    if metric in known and not pd.api.types.is_numeric_dtype(table[metric].dtype):
        raise InputError(f"The column {metric!r} does not hold numbers. Name a metric, such as 'acc'.")
    return table.map_partitions(_in_numbers, metric, cluster, meta=_in_numbers(table._meta, metric, cluster))


def _in_numbers(items: pd.DataFrame, metric: str, cluster: str | None) -> pd.DataFrame:
    """A weight of NaN marks a score of a whole corpus."""
    values, weights = weighted_values(items, metric)
    for text in items["pooling"].dropna().unique() if "pooling" in items else ():
        usual = usual_count(metric, items, has_column=True)
        count = (json.loads(text) if str(text).startswith("{") else {}).get(metric, usual)
        if count in (None, BY_ITEM):
            weights[(items["pooling"] == text).to_numpy(bool, na_value=False)] = (
                np.nan if count is None else 1
            )
    named = {"cluster": cluster, "definition": "definition"}
    codes = {name: _codes(items[column]) for name, column in named.items() if column in items}
    ids = items["doc_id"] if pd.api.types.is_numeric_dtype(items["doc_id"]) else _codes(items["doc_id"])
    return items[DIMENSIONS].assign(doc_id=ids, value=values, weight=weights, **codes)


def _codes(column: pd.Series) -> np.ndarray:
    """A number for each value, which is the same in every partition."""
    hashes = pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy()
    return np.where(column.isna(), np.nan, hashes >> 11)  # A float holds 53 bits.
