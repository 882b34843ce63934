"""Differences with their intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stepgrid._support import real
from stepgrid.analysis import plots
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLEAR, _UNCLEAR = "#0072b2", "0.45"
_MOST_ROWS = 200


def plot_differences(comparison: pd.DataFrame, *, ax: Any = None, width: float | None = None) -> "Figure":
    """Draw the table from `paired_comparison`, and return the figure. A filled point marks a clear answer.

    Each comparison gets a row. If the table has several steps, it gets a panel of the difference by step.

    Args:
        ax, width: As in `plot`.
    """
    from matplotlib.lines import Line2D

    if (
        not isinstance(comparison, pd.DataFrame)
        or not {"difference", "answer"} <= set(comparison)
        or comparison.empty
    ):
        raise InputError("Give the table from paired_comparison, with at least one row.")
    layout = plots.Layout(
        ax=ax, width=None if width is None else real(1, below=100)("width, in inches,", width)
    )
    table = comparison.assign(title=_titles(comparison))
    has_steps = "step" in table and table["step"].nunique() > 1
    with plots.styled(layout):
        figure, axes = (_by_step if has_steps else _by_row)(table, layout)
        marks = {
            "clear, given the number\nof comparisons": (_CLEAR, _CLEAR),
            "cannot tell": (_UNCLEAR, "white"),
        }
        handles = [
            Line2D([], [], label=label, color=edge, mfc=fill, marker="o")
            for label, (edge, fill) in marks.items()
        ]
        plots.add_legend(figure, axes, handles, layout)
    return figure


def _titles(table: pd.DataFrame) -> list[str]:
    """By the task, and whatever else tells the rows apart."""
    varying = [name for name in ("family", "size") if name in table and table[name].nunique() > 1]
    parts = [table[name].replace(UNNAMED, "") for name in ("task", *varying)]
    if not _has_one_question(table):
        parts.append(table["name_a"] + " minus " + table["name_b"])
    return [", ".join(filter(None, row)) for row in zip(*parts, strict=True)]


def _has_one_question(table: pd.DataFrame) -> bool:
    return len(table[["name_a", "name_b"]].drop_duplicates()) == 1


def _axis_label(rows: pd.DataFrame, table: pd.DataFrame) -> str:
    first = rows.iloc[0]
    return (
        f"Difference in {first['metric']}"
        + f"\n{first['name_a']} minus {first['name_b']}" * _has_one_question(table)
    )


def _by_row(table: pd.DataFrame, layout: Any) -> tuple[Any, list[Any]]:
    if len(table) > _MOST_ROWS:
        raise InputError(f"That would be {len(table):,} rows. Select some, as in table[:{_MOST_ROWS}].")
    by_metric = [rows for _, rows in table.groupby("metric", sort=False)]
    size = 3.6 + 0.065 * table["title"].str.len().max(), 1.2 + 0.22 * max(map(len, by_metric))
    figure, axes = plots.panels(len(by_metric), layout, size, 1.6, "metric", 1, keeps_height=True)
    for panel, rows in zip(axes, by_metric, strict=True):
        places = np.arange(len(rows))
        edges, fills = _colours(rows)
        panel.hlines(places, rows["ci_low"], rows["ci_high"], edges, lw=1.3)
        panel.scatter(rows["difference"], places, s=22, c=fills, edgecolors=edges, zorder=3)
        panel.axvline(0, color="0.2", lw=0.8)
        panel.set_yticks(places, rows["title"])
        panel.set(xlabel=_axis_label(rows, table), ylim=(len(rows) - 0.4, -0.6))
    return figure, axes


def _by_step(table: pd.DataFrame, layout: Any) -> tuple[Any, list[Any]]:
    curves = [rows.sort_values("step") for _, rows in table.groupby(["title", "metric"], sort=False)]
    figure, axes = plots.panels(len(curves), layout, (3.8, 2.9), 1.6, "task=")
    for panel, rows in zip(axes, curves, strict=True):
        edges, fills = _colours(rows)
        panel.fill_between(rows["step"], rows["ci_low"], rows["ci_high"], color=_CLEAR, alpha=0.15, lw=0)
        panel.plot(rows["step"], rows["difference"], color=_CLEAR, lw=1)
        panel.scatter(rows["step"], rows["difference"], s=18, c=fills, edgecolors=edges, zorder=3)
        panel.axhline(0, color="0.2", lw=0.8)
        plots.set_x_axis(panel, rows["step"].to_numpy())
        plots.set_title(panel, rows["title"].iloc[0])
        panel.set(xlabel=plots.AXES["step"], ylabel=_axis_label(rows, table))
    return figure, axes


def _colours(rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    return [_CLEAR if clear else _UNCLEAR for clear in rows["is_clear"]], [
        _CLEAR if clear else "white" for clear in rows["is_clear"]
    ]
