"""Choosing the scores of a table for a paper."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import as_list, flag, listing, means_last, model_name, warn, whole_number
from stepgrid.analysis._inputs import (
    check_metric,
    has_score,
    mean_over_seeds,
    selected,
    standard_error,
    wants_log_scale,
    with_all_dimensions,
)
from stepgrid.analysis._table_text import Column, Row, Score, Table
from stepgrid.errors import InputError
from stepgrid.results import group_members, main_metrics

_LOSS = re.compile("loss|bpb|bits_per")  # These are no shares, even when they are below 1.


def table(
    dataset: xr.Dataset,
    metric: str | Sequence[str] | None = None,
    *,
    digits: int | None = None,
    percent: bool = False,
    errors: bool = True,
    transpose: bool = False,
    **selectors: Any,
) -> Table:
    """Scores with their errors: a row for each task, and a column for each model at its last step.

    If a model's seeds end at different steps, that is the last step that the most seeds have reached.
    With one seed, the error is the standard error over items. With several, the score is their mean and the
    error is the standard error of that mean. Members of a group are left out unless `task` names them.

    Args:
        metric: One or a list. By default, each task's main metric.
        digits: After the decimal point. By default 3, or 1 for a percentage and from 100 up.
        percent: Multiply shares, such as accuracies, by 100. Losses stay as they are.
        errors: False leaves them out.
        transpose: Give each model a row and each task a column, which suits many models.
        **selectors: Labels, such as `size="70m"`. `step=[1000, 8000]` gives a column for each of those.
    """
    if means_last(selectors.get("step")):
        del selectors["step"]
    metrics = [] if metric is None else as_list("metric", metric)
    for name in metrics:
        check_metric(dataset, name)
    dataset = with_all_dimensions(selected(dataset, None, selectors))
    if selectors.get("task") is None:
        dataset = dataset.drop_sel(task=list(group_members(dataset)))
    main = {} if metrics else main_metrics(dataset)
    rows = [
        Row(task, name) for task in dataset["task"].values for name in metrics or [main.get(task, "")] if name
    ]
    scores = dict(_scores(dataset, rows, at_every_step=selectors.get("step") is not None))
    if not scores:
        raise InputError("None of the selected cells has a value. Choose another metric, or select more.")
    digits = None if digits is None else whole_number("digits", digits)
    kept = {row for row, _ in scores}
    left_out = [row for row in rows if row not in kept]
    if missed := [row.task for row in left_out if dataset[row.metric].sel(task=row.task).notnull().any()]:
        warn(f"The table leaves out {listing(missed)}, with scores only at other steps. Give step= too.")
    in_percent = _shares_among(scores) if flag("percent", percent) else []
    shown = [row for row in rows if row in kept]
    return Table(shown, scores, digits, in_percent, flag("errors", errors), flag("transpose", transpose))


def _shares_among(scores: Mapping[tuple[Row, Column], Score]) -> list[str]:
    metrics = list(dict.fromkeys(row.metric for row, _ in scores))
    too_large = {row.metric for (row, _), score in scores.items() if abs(score.value) > 1}
    if shares := [name for name in metrics if name not in too_large and not _LOSS.search(name)]:
        return shares
    raise InputError(
        f"Only shares, such as acc, can be in percent, and not {listing(metrics)}. Leave it out."
    )


def _scores(
    dataset: xr.Dataset, rows: list[Row], *, at_every_step: bool
) -> Iterator[tuple[tuple[Row, Column], Score]]:
    metrics = list(dict.fromkeys(row.metric for row in rows))
    for family, size in np.ndindex(dataset.sizes["family"], dataset.sizes["size"]) if rows else ():
        model = dataset.isel(family=family, size=size)
        name = model_name(model["family"].item(), model["size"].item())
        for step in _steps_shown(model, metrics, at_every_step=at_every_step):
            summaries = {metric: _summary(model.sel(step=step), metric) for metric in metrics}
            for row in rows:
                if (score := Score(*summaries[row.metric][row.task])).n_seeds:
                    yield (row, Column(name, step)), score


def _steps_shown(model: xr.Dataset, metrics: list[str], *, at_every_step: bool) -> list[int]:
    """By default the last that the most seeds have reached."""
    seeds = has_score(model, metrics, with_logs=at_every_step).any("task").sum("seed").values
    steps = (
        model["step"].values[(seeds > 0) if at_every_step else (seeds > 0) & (seeds == seeds.max())].tolist()
    )
    return steps if at_every_step else steps[-1:]


def _summary(checkpoint: xr.Dataset, metric: str) -> dict[str, tuple[float, float, int]]:
    """By task."""
    values, of_items = checkpoint[metric].compute(), standard_error(checkpoint, metric)
    means, seeds = mean_over_seeds(values).values, values.count("seed").values
    by_seed = pd.DataFrame(values.values)
    errors = means * np.log(by_seed).sem().to_numpy() if wants_log_scale(metric) else by_seed.sem().to_numpy()
    if of_items is not None:
        errors = np.where(seeds == 1, np.fmax.reduce(of_items.values, 0), errors)
    return dict(zip(values["task"].values, zip(means, errors, seeds.tolist(), strict=True), strict=True))
