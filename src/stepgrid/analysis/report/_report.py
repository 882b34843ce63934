"""The report: one HTML file that holds its own data, pictures and charting library."""

import base64
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from stepgrid._support import counted, listing, named_steps
from stepgrid.analysis._inputs import chance_level, error_name, name_of_model, scores_in
from stepgrid.analysis.curves import twins
from stepgrid.analysis.plots import Curve, Models, Style, curves, plot
from stepgrid.analysis.report._findings import CLEAR_DECLINE, CLEAR_GAIN, Findings
from stepgrid.errors import InputError
from stepgrid.labels import model_name, run_name
from stepgrid.results import (
    CHECKPOINT,
    LOGGED,
    RUN,
    ModelResults,
    by_model,
    cell_table,
    checkpoint_name,
    is_perplexity,
    main_metrics,
)

_ROWS = 200
_UNUSED_COORDINATES = ["params", "tokens", "flops", "same_weights_as", "chance"]
_MOST_ENTRIES = 4096  # Of one checkpoint's array. A larger one has a value for each token, say.
_MOST_ARRAYS = 40


def render(
    dataset: xr.Dataset, title: str, notes: Sequence[str] = (), arrays: Mapping[str, xr.Dataset] | None = None
) -> str:
    """`notes` are the warnings that opening the results gave, and `arrays` are by task."""
    import jinja2
    from bokeh.resources import Resources

    cells = cell_table(dataset[["status", "error", "method", "n_truncated"]].drop_vars(_UNUSED_COORDINATES))
    tasks, main, models = dataset["task"].values.tolist(), main_metrics(dataset), list(by_model(dataset))
    findings = Findings(dataset, main, models)
    by_settings = defaultdict(list)
    for task, settings in json.loads(dataset.attrs["settings"]).items():
        by_settings[", ".join(f"{name}={value!r}" for name, value in settings.items())].append(task)
    checkpoints = cells[cells["method"] != LOGGED].drop_duplicates(CHECKPOINT)
    extent = {"model": models, "checkpoint": checkpoints, "task": tasks}
    assets = files("stepgrid.analysis.report")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(assets.joinpath("report.html").read_text("utf-8")).render(
        title=title,
        extent=listing(counted(len(these), noun) for noun, these in extent.items()),
        statuses=listing(f"{count:,} {status}" for status, count in cells["status"].value_counts().items()),
        data=_chart_data(dataset, main, models),
        models=[name_of_model(model.dataset) for model in models],
        model_name=model_name,
        pictures=_pictures_of(arrays or {}),
        tasks=findings.tasks,
        has_chance=any(np.isfinite(task.chance) for top in findings.tasks for task in [top, *top.members]),
        declines=findings.declines[:_ROWS],
        more_declines=max(0, len(findings.declines) - _ROWS),
        outliers=findings.outliers[:_ROWS],
        clear_gain=CLEAR_GAIN,
        clear_decline=CLEAR_DECLINE,
        counted=counted,
        warnings=[*notes, *_truncation(cells), *(_twins(dataset) if main else [])],
        failures=list(_failures(cells)),
        settings=[(text or "none", listing(names, 12)) for text, names in by_settings.items()],
        software={
            name: value
            for name, value in dataset.attrs.items()
            if name.endswith(("_version", "_paths", "backend")) and value
        },
        methods=listing(filter(None, cells["method"].unique())),
        commits=[(checkpoint_name(row), row.commit) for row in checkpoints.itertuples() if row.commit],
        libraries=Resources("inline", components=["bokeh", "bokeh-api"]).js_raw,
        scripts=[
            assets.joinpath(name).read_text("utf-8") for name in ("report_curves.js", "report_tables.js")
        ],
    )


def _chart_data(dataset: xr.Dataset, main: dict[str, str], models: list[ModelResults]) -> dict[str, Any]:
    tasks = dataset["task"].values.tolist()
    charts: dict[str, list[Any]] = {task: [] for task in tasks}
    for metric in scores_in(dataset):
        chances = _numbers(np.broadcast_to(chance_level(dataset, metric), len(tasks)))
        needed = [metric, "status", *filter(None, [error_name(dataset, metric)])]
        of_models = [curves(model.dataset[needed].compute(), metric) for model in models]
        for task, chance, *of_task in zip(tasks, chances, *of_models, strict=True):
            if lines := [_line(number, curve) for number, drawn in enumerate(of_task) for curve in drawn]:
                chart = {"metric": metric, "log": is_perplexity(metric), "chance": chance, "lines": lines}
                charts[task].insert(0 if metric == main.get(task) else len(charts[task]), chart)
    return {
        **_styles(Models(dataset, [(model.family, model.size) for model in models])),
        "tasks": [{"name": task, "charts": charts[task]} for task in charts if charts[task]],
    }


def _styles(models: Models) -> dict[str, Any]:
    """For each choice of panels and of colours that the page offers, how every model looks."""
    groupings = models.varying() if models.hyperparameters else []
    names = [grouping.name for grouping in groupings]
    return {
        "models": list(map(models.name_of, models.all)),
        "groupings": [
            {"name": by.name, "titles": by.titles, "groups": [by.group_of[model] for model in models.all]}
            for by in groupings
        ],
        "looks": {
            f"{hue}/{col}": [look[1:] for look in map(Style(models, hue, col).look_of, models.all)]
            for hue, col in product(names or [""], ["", *names])
        },
    }


def _line(model: int, curve: Curve) -> dict[str, Any]:
    spread = [_numbers(curve.low), _numbers(curve.high)] if curve.band else None
    line = {"model": model, "steps": curve.x.tolist(), "mean": _numbers(curve.mean)}
    return line | {"range": spread, "band": curve.band}


def _numbers(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


def _failures(cells: Any) -> Iterator[tuple[str, int, str]]:
    """Each error, its number of cells, and the first of them."""
    for error, rows in cells[cells["status"] == "failed"].groupby("error"):
        places = (f"{row.task} at {checkpoint_name(row)}" for row in rows.itertuples())
        yield error, len(rows), listing(places, 5)


def _truncation(cells: Any) -> list[str]:
    worst = cells[cells["n_truncated"] > 0].groupby("task")["n_truncated"].max()
    tasks = listing((f"{task} (up to {count:.0f} items)" for task, count in worst.items()), 12)
    return [f"Prompts were truncated to fit the model in {tasks}."] if len(worst) else []


def _twins(dataset: xr.Dataset) -> Iterator[str]:
    found = twins(dataset).query("not expected and n_scores >= 3")
    for key, rows in found.groupby([*RUN, *(f"twin_{name}" for name in RUN)]):
        run, twin, steps = run_name(*key[:3]), run_name(*key[3:]), named_steps(rows["step"], 12)
        if not rows["step"].equals(rows["twin_step"]):
            steps += f" (the latter's {listing(rows['twin_step'], 12)})"
        yield f"{run} has exactly the scores of {twin} at {steps}. Their weights may be mislabelled."


class Picture(NamedTuple):
    title: str
    images: dict[str, str]  # A PNG in base64, by the kind of plot.
    problem: str = ""  # Why it is not drawn.


def _pictures_of(arrays_by_task: Mapping[str, xr.Dataset]) -> list[Picture]:
    pictures: list[Picture] = []
    for task, arrays in arrays_by_task.items():
        for name, values in arrays.items():
            if values.dtype.kind not in "biuf":
                continue
            title = f"{task}: {name}"
            entries = math.prod(size for dim, size in values.sizes.items() if dim not in CHECKPOINT)
            if entries > _MOST_ENTRIES or sum(bool(picture.images) for picture in pictures) == _MOST_ARRAYS:
                pictures.append(Picture(title, {}, "It is left out to keep this page small."))
                continue
            try:
                loaded = arrays[[name]].compute()
                images = {kind: _png(loaded, str(name), kind) for kind in ("heatmap", "curves")}
                pictures.append(Picture(title, images))
            except InputError as error:
                pictures.append(Picture(title, {}, str(error)))
    return pictures


def _png(arrays: xr.Dataset, name: str, kind: str) -> str:
    import matplotlib.pyplot as plt

    figure, content = plot(arrays, name, kind=kind), io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    plt.close(figure)
    return base64.b64encode(content.getvalue()).decode()
