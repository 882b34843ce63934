"""The report: one HTML file that holds its own data, pictures and charting library."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import counted, listing, named_steps
from stepgrid.analysis._inputs import name_of_model
from stepgrid.analysis.comparing import compare_with_leaders
from stepgrid.analysis.curves import CLEAR_GAIN, outlier_runs, twins
from stepgrid.analysis.judging import (
    CLEAR_DECLINE,
    LARGE_GAIN,
    Findings,
    Outline,
    TaskFinding,
    Verdict,
    place_of,
)
from stepgrid.analysis.report._charts import chart_data
from stepgrid.analysis.report._pictures import pictures_of
from stepgrid.labels import UNNAMED, model_name, run_name
from stepgrid.results import CHECKPOINT, LOGGED, RUN, cell_table, checkpoint_name

_MOST_ROWS = 200
_UNUSED_COORDINATES = ["params", "tokens", "flops", "same_weights_as", "chance"]
_NUMBER = re.compile(r"((?:(?<==)-)?\d+\.?\d*(?:e[-+]?\d+)?)([kmbt](?![a-z]))?")
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}


def render(
    dataset: xr.Dataset, title: str, notes: Sequence[str] = (), arrays: Mapping[str, xr.Dataset] | None = None
) -> str:
    """`notes` are the warnings that opening the results gave, and `arrays` are by task."""
    import jinja2
    from bokeh.resources import Resources

    cells = cell_table(dataset[["status", "error", "method", "n_truncated"]].drop_vars(_UNUSED_COORDINATES))
    checkpoints = cells[cells["method"] != LOGGED].drop_duplicates(CHECKPOINT)
    outline = Outline(dataset)
    findings = Findings(outline)
    models = sorted(outline.models, key=lambda model: (_by_value(model.dataset["family"].item()), model.size))
    extent = {"model": models, "checkpoint": checkpoints, "task": dataset["task"]}
    tasks = [task for top in findings.tasks for task in [top, *top.members]]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests.update(nan=math.isnan)
    environment.filters.update(with_commas="{:,}".format)
    environment.globals.update(
        counted=counted,
        listing=listing,
        model_name=model_name,
        checkpoint_name=checkpoint_name,
        Verdict=Verdict,
        CLEAR_GAIN=CLEAR_GAIN,
        CLEAR_DECLINE=CLEAR_DECLINE,
        LARGE_GAIN=LARGE_GAIN,
        MOST_ROWS=_MOST_ROWS,
    )
    return environment.get_template("report.html").render(
        title=title,
        extent=listing(counted(len(these), noun) for noun, these in extent.items() if len(these)),
        statuses=cells["status"].value_counts().to_dict(),
        findings=findings,
        averaged=outline.averaged,
        has_chance=any(np.isfinite(task.chance) for task in tasks),
        emerging={task.name for task in tasks if _has_more_to_show(task)},
        model_order=_ranks(name_of_model(model.dataset) for model in models),
        size_order=_ranks(dataset["size"].values),
        verdict_order=_ranks(sorted({place_of(each) for task in tasks for each in _findings_of(task)})),
        place_of=place_of,
        text_order=lambda texts: _ranks(sorted(set(texts), key=_by_value)),
        data=chart_data(dataset, outline, findings, models),
        comparisons=_comparisons(dataset, outline, findings),
        outliers=_outliers(outline),
        pictures=pictures_of(arrays or {}),
        warnings=[*_divergences(findings), *notes, *_truncation(cells), *_twins(dataset, outline)],
        failures=list(_failures(cells)),
        settings=_settings(dataset, cells),
        commits=[(checkpoint_name(row), row.commit) for row in checkpoints.itertuples() if row.commit],
        libraries=Resources("inline", components=["bokeh", "bokeh-api"]).js_raw,
    )


def _by_value(label: str) -> list[tuple[str, float]]:
    """What a label is sorted by, so that 70m comes before 1.4b, and lr=3e-5 before lr=1e-4."""
    parts = [*_NUMBER.split(label.lower()), "-inf", ""]  # A text, a number and its scale, over and over.
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return [(text, float(number) * _SCALES.get(scale, 1)) for text, number, scale in triples]


def _ranks(in_order: Iterable[Any]) -> dict[Any, int]:
    return {each: rank for rank, each in enumerate(in_order)}


def _findings_of(task: TaskFinding) -> list[Any]:
    return [task.finding, *task.by_model.values()]


def _has_more_to_show(task: TaskFinding) -> bool:
    """Whether it gets a row of verdicts by model."""
    verdicts = {finding.verdict for finding in task.by_model.values()}
    differ = task.is_judged and len(verdicts) > 1
    return task.finding.is_learned or differ or any(map(_has_more_to_show, task.members))


def _comparisons(dataset: xr.Dataset, outline: Outline, findings: Findings) -> list[Any]:
    tasks = [task for task in findings.tasks if task.direction and task.name not in outline.averaged]
    if dataset.sizes["family"] < 2 or not tasks:
        return []
    by_model = [(task.name, model, each) for task in tasks for model, each in task.by_model.items()]
    ends = {(task, model): each.last_step for task, model, each in by_model if not each.is_cut_short}
    table = compare_with_leaders(dataset, {task.name: task.metric for task in tasks}, ends)
    return [] if table is None else table.sort_values("p_value", kind="stable").to_dict("records")


def _outliers(outline: Outline) -> list[Any]:
    """The furthest first."""
    rows = []
    for model in (model.dataset for model in outline.models if model.dataset.sizes["seed"] > 2):
        for metric in set(outline.metrics.values()):
            tasks = [task for task in model["task"].values if outline.metrics.get(task) == metric]
            values = model[[metric]].sel(task=tasks)
            rows += outlier_runs(values.where(np.isfinite(values)), metric).assign(metric=metric).itertuples()
    return sorted(rows, key=lambda row: -abs(row.z))


def _divergences(findings: Findings) -> Iterator[str]:
    by_run = defaultdict(list)
    for each in findings.divergences:
        by_run[each.run].append(each)
    for run, found in by_run.items():
        curves = (
            " of ".join(part for part in (each.metric, each.task) if part not in ("", UNNAMED))
            for each in found
        )
        step = min(each.step for each in found)
        which = listing(curves, 12)
        yield f"{run} diverged at step {step:,}. These end in values that are not finite: {which}."


def _truncation(cells: pd.DataFrame) -> list[str]:
    worst = cells[cells["n_truncated"] > 0].groupby("task")["n_truncated"].max()
    tasks = listing((f"{task} (up to {count:.0f} items)" for task, count in worst.items()), 12)
    return [f"Prompts were truncated to fit the model in {tasks}."] if len(worst) else []


def _twins(dataset: xr.Dataset, outline: Outline) -> Iterator[str]:
    if not outline.metrics:
        return
    found = twins(dataset).query("not expected and n_scores >= 3")
    for key, rows in found.groupby([*RUN, *(f"twin_{name}" for name in RUN)]):
        run, twin, steps = run_name(*key[:3]), run_name(*key[3:]), named_steps(rows["step"], 12)
        if not rows["step"].equals(rows["twin_step"]):
            steps += f" (the latter's {listing(rows['twin_step'], 12)})"
        yield f"{run} has exactly the scores of {twin} at {steps}. Their weights may be mislabelled."


def _failures(cells: pd.DataFrame) -> Iterator[tuple[Any, list[str]]]:
    """Each error, and all of its cells."""
    for error, rows in cells[cells["status"] == "failed"].groupby("error"):
        yield error, [f"{row.task} at {checkpoint_name(row)}" for row in rows.itertuples()]


def _settings(dataset: xr.Dataset, cells: pd.DataFrame) -> list[tuple[str, str]]:
    by_settings = defaultdict(list)
    for task, settings in json.loads(dataset.attrs["settings"]).items():
        by_settings[", ".join(f"{name}={value!r}" for name, value in settings.items())].append(task)
    rows = [(text or "no settings", listing(tasks, 12)) for text, tasks in by_settings.items()]
    rows.append(("method", listing(filter(None, cells["method"].unique()))))
    rows += [row for row in dataset.attrs.items() if row[0].endswith(("_version", "_paths", "backend"))]
    return [(name, value) for name, value in rows if value]
