"""What the report's scripts draw: for each task and metric, each model's curve."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from stepgrid.analysis._inputs import chance_level, error_name, name_of_model, scores_in
from stepgrid.analysis.judging import Divergence, Findings, Outline
from stepgrid.analysis.plots import Curve, Models, Style, curves
from stepgrid.labels import UNNAMED
from stepgrid.results import ModelResults, is_perplexity


def chart_data(
    dataset: xr.Dataset, outline: Outline, findings: Findings, models: Sequence[ModelResults]
) -> dict[str, Any]:
    """The page knows a model by its number among `models`."""
    names = [name_of_model(model.dataset) for model in models]
    diverged = defaultdict(list)
    for each in findings.divergences:
        diverged[each.task, each.metric].append(each)
    charts: dict[str, dict[str, Any]] = defaultdict(dict)
    for part in outline.parts():
        name = name_of_model(part.dataset)
        for metric in scores_in(part.dataset):
            for task, chance, line in _lines(part.dataset, metric, diverged):
                chart = charts[task].setdefault(metric, _empty_chart(metric, chance, diverged[task, metric]))
                chart["lines"].append({"model": names.index(name), **line})
    in_order = [task.name for top in findings.tasks for task in [top, *top.members]]
    return {
        "models": names,
        "unnamed": UNNAMED,
        **_styles(dataset, [(model.family, model.size) for model in models]),
        "tasks": [
            {
                "name": task,
                "charts": sorted(
                    charts[task].values(), key=lambda c: c["metric"] != outline.metrics.get(task)
                ),
            }
            for task in dict.fromkeys([*in_order, *charts])
            if task in charts
        ],
    }


def _empty_chart(metric: str, chance: float | None, diverged: Sequence[Divergence]) -> dict[str, Any]:
    ends = [{"model": each.model, "run": each.run, "step": each.step} for each in diverged]
    return {"metric": metric, "log": is_perplexity(metric), "chance": chance, "diverged": ends, "lines": []}


def _lines(
    model: xr.Dataset, metric: str, diverged: dict[tuple[str, str], list[Divergence]]
) -> Iterator[tuple[str, float | None, dict[str, Any]]]:
    """For each task on which the model has a finite value: its name, its chance level, and the curve."""
    model = model[[metric, "status", *filter(None, [error_name(model, metric)])]].compute()
    is_infinite = xr.ufuncs.isinf(model[metric])
    drawn = model.assign(
        {metric: model[metric].where(~is_infinite), "status": model["status"].where(~is_infinite, "failed")}
    )
    causes = {
        "unfinished": np.isin(model["status"].values, ["failed", "pending"]),
        "infinite": is_infinite.values,
    }
    chances = _numbers(np.broadcast_to(chance_level(model, metric), model.sizes["task"]))
    tasks, seeds, name = model["task"].values.tolist(), model["seed"].values.tolist(), name_of_model(model)
    for number, of_task in enumerate(curves(drawn, metric)):
        if not of_task:
            continue
        is_sound = np.ones((len(seeds), model.sizes["step"]), bool)
        for run in (run for run in diverged[tasks[number], metric] if run.model == name):
            is_sound[seeds.index(run.seed)] = model["step"].values < run.step
        gaps = [cause for cause, cells in causes.items() if cells[0, 0, :, :, number][is_sound].any()]
        yield tasks[number], chances[number], _line(of_task[0]) | {"gaps": gaps}


def _line(curve: Curve) -> dict[str, Any]:
    return {
        "steps": curve.x.tolist(),
        "mean": _numbers(curve.mean),
        "range": [_numbers(curve.low), _numbers(curve.high)] if curve.band else None,
        "band": curve.band,
        "seeds": [
            {"seed": seed, "steps": steps.tolist(), "mean": _numbers(values)}
            for seed, (steps, values) in curve.seeds.items()
        ],
    }


def _numbers(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


def _styles(dataset: xr.Dataset, places: list[tuple[int, int]]) -> dict[str, Any]:
    """For each choice of panels and of colours that the page offers, how every model looks."""
    models = Models(dataset, places)
    groupings = models.varying() if models.hyperparameters else []
    names = [grouping.name for grouping in groupings]
    return {
        "groupings": [
            {"name": by.name, "titles": by.titles, "groups": [by.group_of[model] for model in places]}
            for by in groupings
        ],
        "looks": {
            f"{hue}/{col}": [
                {"colour": look.colour, "dashes": look.dashes, "marker": look.marker}
                for look in map(Style(models, hue, col).look_of, places)
            ]
            for hue, col in product(names or [""], ["", *names])
        },
    }
