"""Learning curves, with a panel for each task and metric."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from stepgrid._support import UNNAMED
from stepgrid.analysis._axes import AXES, log_axis_with_zero, panels, short
from stepgrid.analysis._inputs import chance_level, wants_log_scale
from stepgrid.analysis._series import Curve, curves
from stepgrid.analysis._styles import Models, Style
from stepgrid.errors import InputError

_DASHES = ["-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]
_MOST_PANELS = 24
_MOST_MARKERS = 200  # A training log has a value at nearly every step.


class _Chart(NamedTuple):
    task: str
    metric: str
    curves: list[Curve]
    chance: float


def plot_curves(
    dataset: xr.Dataset, metrics: Sequence[str], x: str, ax: Any, hue: str | None, col: str | None
) -> Any:
    """With `col`, each chart is a row of panels."""
    charts = list(_charts(dataset, metrics, x))
    drawn = [curve for chart in charts for curve in chart.curves]
    style = Style(Models(dataset, [curve.model for curve in drawn]), hue, col)
    titles = style.columns.titles if style.columns else [""]
    if ax is None and (count := len(charts) * len(titles)) > _MOST_PANELS:
        raise InputError(f"That would take {count} panels. Select fewer with task=, or use kind='heatmap'.")
    size = (4.4, 3.2) if len(charts) * len(titles) == 1 else (3.2, 2.6)
    figure, axes = panels(len(charts) * len(titles), ax, size, 1.4, "task=", len(titles) if col else None)
    for chart, row in zip(charts, np.reshape(np.array(axes, dtype=object), (len(charts), -1)), strict=True):
        # Different metrics are drawn together to compare when they move, so they get one axis.
        positions = np.concatenate([curve.x for curve in (drawn if len(metrics) > 1 else chart.curves)])
        for column, (panel, title) in enumerate(zip(row, titles, strict=True)):
            if column:
                panel.sharey(row[0])
            own = [c for c in chart.curves if not style.columns or style.columns.group_of[c.model] == column]
            _draw(panel, chart._replace(curves=own), style)
            log_axis_with_zero(panel, positions)
            panel.set(title=textwrap.fill(", ".join(filter(None, [chart.task, title])), 34), xlabel=AXES[x])
    handles = _legend(style, drawn, has_chance=any(np.isfinite(chart.chance) for chart in charts))
    labels = [handle.get_label() for handle in handles]
    if ax is None:
        figure.legend(handles, labels, loc="outside right center")
    else:
        axes[-1].legend(handles, labels, fontsize=8)
    return figure


def _charts(dataset: xr.Dataset, metrics: Sequence[str], x: str) -> Iterator[_Chart]:
    tasks = dataset["task"].values
    for metric in metrics:
        chances = np.broadcast_to(chance_level(dataset, metric), len(tasks))
        for task, own, chance in zip(tasks, curves(dataset, metric, x), chances, strict=True):
            if own:
                yield _Chart("" if task == UNNAMED else str(task), metric, own, chance)


def _draw(panel: Any, chart: _Chart, style: Style) -> None:
    for curve in chart.curves:
        name, tint, dashes = style.look_of(curve.model)
        marker = "o" if len(curve.x) <= _MOST_MARKERS else ""
        line = {"ls": _DASHES[dashes % len(_DASHES)], "lw": 1.3, "marker": marker, "ms": 2.2}
        panel.plot(curve.x, curve.mean, color=tint, label=name, **line)
        if (curve.low < curve.high).any():
            panel.fill_between(curve.x, curve.low, curve.high, color=tint, alpha=0.2, lw=0)
    if not np.isnan(chart.chance):
        panel.axhline(chart.chance, color="0.45", ls=":", lw=1, zorder=0)
    if wants_log_scale(chart.metric):
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter(lambda value, _: short(value))
        panel.yaxis.set_minor_formatter(
            lambda value, _: short(value) if np.ptp(np.log10(panel.get_ylim())) < 1 else ""
        )
    panel.set_ylabel(chart.metric)
    panel.grid(color="0.92", lw=0.6)
    panel.set_axisbelow(True)


def _legend(style: Style, drawn: Sequence[Curve], *, has_chance: bool) -> list[Any]:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Any] = [
        Line2D([], [], label=name, color=tint, ls=_DASHES[dashes % len(_DASHES)])
        for name, tint, dashes in style.legend()
    ]
    if any((curve.low < curve.high).any() for curve in drawn):
        handles.append(Patch(color="0.5", alpha=0.3, lw=0, label="range of seeds"))
    return handles + ([Line2D([], [], color="0.45", ls=":", lw=1, label="chance")] if has_chance else [])
