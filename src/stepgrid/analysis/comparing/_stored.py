"""Comparisons on all of a Dataset's tasks, each by its main metric, with its items if its store has them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid.analysis._inputs import check_metric, direction, is_a_skill, share
from stepgrid.analysis.comparing._answers import Comparison, as_table, differences_of
from stepgrid.analysis.comparing._difference import Difference
from stepgrid.analysis.comparing._scores import ScoresByCell
from stepgrid.analysis.comparing._sides import Pair, pairs_of, sides_of
from stepgrid.analysis.curves import counts_of
from stepgrid.errors import InputError, NotFoundError
from stepgrid.labels import model_name
from stepgrid.results import has_values, is_score, main_metrics, members_by_group
from stepgrid.store import items_behind


def compare_results(
    dataset: xr.Dataset,
    tasks: Sequence[str],
    a: Mapping[str, Any],
    b: Mapping[str, Any],
    *,
    metric: str | None = None,
    cluster: str | None = None,
    confidence: float = 0.95,
    pair_seeds: bool | None = None,
) -> pd.DataFrame:
    """As `paired_comparison`. A group is compared on all its members' items."""
    if metric:
        check_metric(dataset, metric)
        if not is_score(metric):
            raise InputError(f"{metric} is a count or an error, and not a score. Name one, such as acc.")
    metrics = dict.fromkeys(tasks, metric) if metric else main_metrics(dataset.sel(task=list(tasks)))
    by_metric = dict(_scores_by_metric(dataset, metrics))
    if not by_metric:
        raise InputError(f"None of the selected cells has a value{f' for {metric}' if metric else ''}.")
    pairs = pairs_of([cell for scores in by_metric.values() for cell in scores.cells], a, b, pair_seeds)
    comparisons = [
        comparison
        for name, scores in by_metric.items()
        for comparison in _compared(dataset, scores, [p for p in pairs if metrics[p.a.task] == name], cluster)
    ]
    return as_table(comparisons, share("confidence", confidence))


def compare_with_leaders(
    dataset: xr.Dataset, metrics: Mapping[str, str], last_steps: Mapping[tuple[str, str], int | None]
) -> pd.DataFrame | None:
    """For each task and size, the family that ends best against each of the others. None if there are none.

    The best is known only once all are seen, so the correction counts every pair of families. `last_steps`
    says where to compare, by task and name of model.
    """
    comparisons, n_tests = [], 0
    for metric, scores in _scores_by_metric(dataset, metrics):
        up = direction(dataset, metric) * is_a_skill(metric)
        rivals = defaultdict(list)
        ends = [
            side
            for side in sides_of(scores.cells)
            if up and side.step == last_steps.get((side.task, model_name(side.family, side.size)))
        ]
        for side, found in zip(ends, scores.gather([side.cells for side in ends]), strict=True):
            if math.isfinite(mean := found.values.mean()):
                rivals[side.task, side.size].append((up * mean, side))
        pairs = []
        for (task, size), ranked in rivals.items():
            leader, *others = (side for _, side in sorted(ranked, key=lambda rival: -rival[0]))
            for other in others:
                sides = {"families": (leader.family, other.family), "steps": (leader.step, other.step)}
                pairs.append(Pair.of(leader, other, {"size": size, "task": task, **sides}))
            n_tests += math.comb(len(ranked), 2)
        comparisons += _compared(dataset, scores, pairs, None, passes_over=InputError)
    return as_table(comparisons, 0.95, n_tests) if comparisons else None


def _scores_by_metric(dataset: xr.Dataset, metrics: Mapping[str, str]) -> Iterator[tuple[str, ScoresByCell]]:
    for metric in dict.fromkeys(metrics.values()):
        of_tasks = dataset.sel(task=[task for task in metrics if metrics[task] == metric])
        if of_tasks[metric].notnull().any():
            yield metric, ScoresByCell(of_tasks, metric)


def _compared(
    dataset: xr.Dataset, scores: ScoresByCell, pairs: list[Pair], cluster: str | None, passes_over: Any = ()
) -> list[Comparison]:
    """The items are used only where they give the very scores that the Dataset has.

    A pair whose items raise the error `passes_over` is left out.
    """
    metric = scores.metric
    up = direction(dataset, metric) * is_a_skill(metric)
    steps = sorted({side.step for pair in pairs for side in (pair.a, pair.b)})
    tasks = list(dict.fromkeys(pair.a.task for pair in pairs))
    items = _items_of(dataset.sel(step=steps), metric, tasks, cluster)
    known = set(items.cells) if items else set()
    with_items = [pair for pair in pairs if known.issuperset(pair.a.cells + pair.b.cells)]
    by_items = dict(zip(map(id, with_items), _each_or_none(items, with_items, passes_over), strict=True))
    comparisons = []
    for pair, found in zip(pairs, differences_of(scores, pairs), strict=True):
        closer = by_items.get(id(pair), found)
        if closer and np.allclose([closer.a, closer.b], [found.a, found.b], rtol=1e-5):
            found = closer
        if cluster and not found.n_items:
            raise InputError(
                f"{pair.a.task} has no items that give its {metric}, so none to cluster. Leave it out."
            )
        comparisons += [Comparison(pair, metric, up, found)] if closer else []
    return comparisons


def _each_or_none(items: ScoresByCell | None, pairs: list[Pair], passes_over: Any) -> list[Difference | None]:
    found: list[Difference | None] = []
    while items and len(found) < len(pairs):
        try:
            for difference in differences_of(items, pairs[len(found) :]):
                found.append(difference)
        except passes_over:
            found.append(None)
    return found


def _items_of(dataset: xr.Dataset, metric: str, tasks: list[str], cluster: str | None) -> ScoresByCell | None:
    """A group's items are its members', under its own label."""
    members, counts = members_by_group(dataset), counts_of(dataset[[metric]])[metric]
    parts = {task: members.get(task) or [task] for task in tasks if counts[task] is not None}
    try:
        behind = dataset.sel(task=list(dict.fromkeys(part for of_task in parts.values() for part in of_task)))
        items = items_behind(behind, text=cluster is not None)
    except NotFoundError:
        return None
    if not has_values(items, metric):
        return None
    return ScoresByCell(items, metric, cluster, relabel=_as_wholes(parts))


def _as_wholes(parts: Mapping[str, list[str]]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    rows = [
        (part, whole, number) for whole, of_whole in parts.items() for number, part in enumerate(of_whole)
    ]
    wholes = pd.DataFrame(rows, columns=["task", "whole", "number"])

    def relabel(items: pd.DataFrame) -> pd.DataFrame:
        joined = items.merge(wholes.astype({"task": items["task"].dtype}), on="task")
        return joined.assign(task=joined["whole"], doc_id=joined["doc_id"] + joined["number"] * 2**40)[
            list(items)
        ]

    return relabel
