"""Learning curves, and heat maps of task by step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps, colors
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stepgrid.analysis._inputs import any_by, chance_level, direction, name_of_model, seed_means
from stepgrid.analysis.curves import emergence
from stepgrid.analysis.plots._figures import (
    Layout,
    add_legend,
    label_columns,
    panels,
    set_axis_of_values,
    set_log_y_axis,
    set_title,
    set_x_axis,
)
from stepgrid.analysis.plots._styles import Curve, Look, Models, Style, curves
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED
from stepgrid.results import is_perplexity

_MARKERS = {"circle": "o", "square": "s", "triangle": "^", "diamond": "D", "inverted_triangle": "v"}
_MOST_MARKERS = 200  # A training log has a value at nearly every step.
_MOST_HEATMAPS = 4
_ONE_SEED: dict[str, Any] = {"lw": 0.6, "alpha": 0.6}


class _Chart(NamedTuple):
    task: str
    metric: str
    curves: list[Curve]
    chance: float


def plot_curves(
    dataset: xr.Dataset, metrics: Sequence[str], layout: Layout, hue: str | None, col: str | None
) -> Any:
    """With `col`, each chart is a row of panels."""
    charts = list(_charts(dataset, metrics, layout))
    drawn = [curve for chart in charts for curve in chart.curves]
    style = Style(Models(dataset, [curve.model for curve in drawn]), hue, col)
    titles = style.columns.titles if style.columns else [""]
    count = len(charts) * len(titles)
    size = (4.4, 3.2) if count == 1 else (3.2, 2.6)
    columns = len(titles) if col else _tasks_in_a_row(charts)
    selectors = "task=, or use kind='heatmap'"
    figure, axes = panels(count, replace(layout, sharey=False), size, 1.4, selectors, columns)
    first_of_metric: dict[str, Any] = {}
    for chart, row in zip(charts, np.reshape(np.array(axes, dtype=object), (len(charts), -1)), strict=True):
        # Different metrics are drawn together to compare when they move, so they get one x axis.
        is_one_axis = len(metrics) > 1 or layout.sharey
        positions = np.concatenate([curve.all_x for curve in (drawn if is_one_axis else chart.curves)])
        leader = first_of_metric.setdefault(chart.metric, row[0]) if layout.sharey else row[0]
        for column, (panel, title) in enumerate(zip(row, titles, strict=True)):
            if panel is not leader:
                panel.sharey(leader)
            shown = [
                c for c in chart.curves if not style.columns or style.columns.group_of[c.model] == column
            ]
            _draw(panel, chart._replace(curves=shown), style)
            (set_axis_of_values if layout.is_across_families else set_x_axis)(panel, positions, layout.xscale)
            set_title(panel, ", ".join(filter(None, [chart.task, title])))
            panel.set_xlabel(layout.x_label)
    if layout.ax is None and (layout.sharey or layout.width):
        _drop_repeated_labels(axes, layout)
    has_chance = any(np.isfinite(chart.chance) for chart in charts)
    add_legend(figure, axes, _legend(style, drawn, has_chance=has_chance), layout)
    return figure


def _tasks_in_a_row(charts: Sequence[_Chart]) -> int | None:
    """Where several metrics are of the same few tasks, each metric gets a row."""
    tasks, metrics = {chart.task for chart in charts}, {chart.metric for chart in charts}
    is_a_full_grid = len(charts) == len(tasks) * len(metrics)
    return len(tasks) if is_a_full_grid and len(metrics) > 1 and 1 < len(tasks) <= 4 else None


def _drop_repeated_labels(axes: Sequence[Any], layout: Layout) -> None:
    columns, labels = axes[0].get_gridspec().ncols, [panel.get_ylabel() for panel in axes]
    for number, panel in enumerate(axes):
        if number + columns < len(axes):
            panel.set_xlabel("")
        if number % columns and labels[number] == labels[number - 1]:
            panel.set_ylabel("")
            panel.tick_params(axis="y", which="both", labelleft=not layout.sharey)


def _charts(dataset: xr.Dataset, metrics: Sequence[str], layout: Layout) -> Iterator[_Chart]:
    tasks = dataset["task"].values
    are_runs = not layout.is_across_families and layout.x != "params"
    for metric in metrics:
        chances = np.broadcast_to(chance_level(dataset, metric), len(tasks))
        for task, of_task, chance in zip(
            tasks, curves(dataset, metric, layout.x, are_runs=are_runs), chances, strict=True
        ):
            if of_task:
                yield _Chart("" if task == UNNAMED else str(task), metric, of_task, chance)


def _draw(panel: Any, chart: _Chart, style: Style) -> None:
    for curve in chart.curves:
        look = style.look_of(curve.model)
        tint, line = look.colour, _line_of(look) | ({} if len(curve.x) <= _MOST_MARKERS else {"marker": ""})
        panel.plot(curve.x, curve.mean, color=tint, label=look.title, lw=1.3, **line)
        for x, values in curve.seeds.values():
            panel.plot(
                x, values, color=tint, **line | {"marker": "." if len(x) <= _MOST_MARKERS else ""} | _ONE_SEED
            )
        if curve.band and len(curve.x) == 1:
            panel.vlines(curve.x, curve.low, curve.high, color=tint, alpha=0.3, lw=4)
        elif curve.band:
            panel.fill_between(curve.x, curve.low, curve.high, color=tint, alpha=0.2, lw=0)
    if not np.isnan(chart.chance):
        panel.axhline(chart.chance, color="0.45", ls=":", lw=1, zorder=1)
    if is_perplexity(chart.metric):
        set_log_y_axis(panel)
    panel.set_ylabel(chart.metric)
    panel.grid(color="0.92", lw=0.6)
    panel.set_axisbelow(True)


def _line_of(look: Look) -> dict[str, Any]:
    return {"ls": (0, look.dashes) if look.dashes else "-", "marker": _MARKERS[look.marker], "ms": 2.2}


def _legend(style: Style, drawn: Sequence[Curve], *, has_chance: bool) -> list[Any]:
    handles: list[Any] = [
        Line2D([], [], label=look.title, color=look.colour, **_line_of(look)) for look in style.legend()
    ]
    if any(curve.seeds for curve in drawn):
        handles.append(Line2D([], [], color="0.3", label="each seed, since\ntheir steps differ", **_ONE_SEED))
    if bands := sorted({curve.band for curve in drawn} - {""}):
        label = ", or for one\nseed ".join(bands)
        handles.append(Patch(color="0.5", alpha=0.3, lw=0, label=label))
    return handles + ([Line2D([], [], color="0.45", ls=":", lw=1, label="chance")] if has_chance else [])


def plot_heat_maps(dataset: xr.Dataset, metric: str, layout: Layout) -> Any:
    summary, up = seed_means(dataset, metric), direction(dataset, metric)
    means = summary[metric]
    if means.isnull().all():
        raise InputError("The seeds have no step in common. Select one with seed=, or draw curves.")
    models = np.argwhere(means.notnull().any(["step", "task"]).values).tolist()
    longest_name = max(len(str(task)) for task in dataset["task"].values)
    width = 3 + min(2.5, 0.1 * dataset.sizes["step"]) + 0.055 * longest_name
    height = 1.6 + 0.135 * max(6, dataset.sizes["task"])
    count, selectors = len(models), "family= and size="
    figure, axes = panels(
        count, layout, (width, height), 0.8, selectors, count, most=_MOST_HEATMAPS, keeps_height=True
    )
    norm = colors.LogNorm if is_perplexity(metric) else colors.Normalize
    scale = norm(float(means.min()), float(means.max()))
    palette = colormaps["viridis_r" if up < 0 else "viridis"]
    palette = palette.with_extremes(bad="0.9")
    for panel, (family, size) in zip(axes, models, strict=True):
        values = means.isel(family=family, size=size)
        steps = any_by(values.notnull(), "step")
        if "status" in dataset:
            steps |= any_by(dataset["status"].isel(family=family, size=size) != "absent", "step")
        values = values.isel(step=steps.values).dropna("task", how="all")
        shown = summary.isel(family=family, size=size).sel(task=values["task"])
        emerged = emergence(shown, metric, higher_is_better=up > 0)["step"].where(bool(up)).values
        order = np.argsort(emerged, kind="stable")  # never goes last
        image = panel.imshow(values.values.T[order], palette, scale, aspect="auto", interpolation="nearest")
        rows = np.flatnonzero(~np.isnan(emerged[order]))
        columns = np.searchsorted(values["step"].values, emerged[order][rows])
        panel.scatter(columns, rows, s=12, color="white", edgecolor="black", lw=0.6)
        label_columns(panel, values[layout.x].values)
        panel.set_yticks(range(len(order)), values["task"].values[order], fontsize=7)
        space = "\n" if layout.width else " "
        panel.set(
            title=name_of_model(values),
            xlabel=layout.x_label + f"{space}(dots mark emergence)" * bool(len(rows)),
        )
    if layout.width:  # The panels need all of that.
        figure.colorbar(image, ax=axes, label=metric, location="bottom", fraction=0.15 / height)
    else:
        figure.colorbar(image, ax=axes, label=metric, shrink=min(1, 3.5 / height))
    return figure
