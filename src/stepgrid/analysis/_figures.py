"""The figures, panels and style that all plots share."""

import math
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from stepgrid.analysis._ticks import short
from stepgrid.errors import InputError

AXES = {
    "step": "Training step",
    "tokens": "Training tokens",
    "flops": "Training FLOPs",
    "params": "Parameters",
}

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # Labels are users' text.
    "legend.frameon": False,
}
_IN_PRINT: Any = {"font.size": 7.5, "axes.titlesize": 7.5}
_NARROWEST_PANEL, _LOWEST_PANEL, _TALLEST_FIGURE = 1.5, 1.1, 7.5  # Inches, in print.


@dataclass(frozen=True)
class Layout:
    """The arguments of `plot` that say how to draw, and not what."""

    x: str = "step"
    xscale: str = "log"
    ax: Any = None
    sharey: bool = False
    width: float | None = None


class _Figure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """With TrueType fonts. matplotlib's default is Type 3, which publishers refuse."""
        with plt.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)


@contextmanager
def styled(layout: Layout) -> Iterator[None]:
    # A notebook sets matplotlib up at its first figure. Within rc_context that would be undone, and it would
    # show no later figure.
    plt.close(plt.figure())
    with plt.rc_context(_STYLE | (_IN_PRINT if layout.width else {})):
        yield


def panels(
    count: int,
    layout: Layout,
    size: tuple[float, float],
    margin: float,
    selectors: str,
    columns: int | None = None,
    *,
    keeps_height: bool = False,
) -> tuple[Any, list[Any]]:
    """A figure and its Axes: new ones, or the user's.

    Args:
        size, margin: In inches, of a panel and of the room for a legend, unless the layout has a width.
        selectors: Those that would make the panels fewer.
        keeps_height: Whether a panel needs all its height at any width, as for a label on every row.
    """
    if layout.ax is not None:
        if len(axes := list(np.ravel(layout.ax))) < count:
            raise InputError(
                f"There are {count} panels to draw but {len(axes)} Axes. Select with {selectors}."
            )
        figure, axes = axes[0].get_figure(root=True), axes[:count]
    else:
        if not columns:
            most = max(1, int(layout.width // _NARROWEST_PANEL)) if layout.width else 4
            columns = min(most, count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4)
        rows, width, height = math.ceil(count / columns), size[0] * columns + margin, size[1]
        if layout.width and not keeps_height:
            in_proportion = layout.width / columns * size[1] / size[0] + 0.15 + 0.15 / rows
            height = min(height, in_proportion, max(_LOWEST_PANEL, _TALLEST_FIGURE / rows))
        figure = plt.figure(
            figsize=(layout.width or width, height * rows), layout="constrained", FigureClass=_Figure
        )
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel in axes[1:] if layout.sharey else ():
        panel.sharey(axes[0])
    return figure, axes


def set_title(panel: Any, title: str) -> None:
    """Wrapped to the panel's width, also after an underscore or before a bracket."""
    inches = panel.figure.get_figwidth() * panel.get_position().width
    letters = max(12, int(inches * 72 / (0.48 * plt.rcParams["axes.titlesize"])))
    wrapper = textwrap.TextWrapper(letters, break_on_hyphens=True)
    wrapper.wordsep_re = re.compile(r"(\s+|(?<=[-_/,])|(?=\[))")
    panel.set_title(wrapper.fill(title))


def add_legend(figure: Any, axes: list[Any], handles: list[Any], layout: Layout) -> None:
    """It goes below a figure of a given width, whose panels need all of that."""
    labels = [handle.get_label() for handle in handles]
    if layout.ax is not None:
        axes[-1].legend(handles, labels, fontsize=8)
    elif layout.width:
        entry = (0.55 * max(map(len, labels)) + 4.5) * plt.rcParams["font.size"] / 72
        columns = max(1, min(len(labels), int(layout.width // entry)))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.5)
        figure.set_figheight(figure.get_figheight() + 0.17 * math.ceil(len(labels) / columns))
    else:
        figure.legend(handles, labels, loc="outside right center")


def label_columns(panel: Any, positions: np.ndarray) -> None:
    """Of a heat map, which gives every checkpoint the same width."""
    most = min(14, max(3, int(4 * panel.figure.get_figwidth() * panel.get_position().width)))
    ticks = np.unique(np.linspace(0, len(positions) - 1, most).round().astype(int))
    panel.set_xticks(ticks, [short(position) for position in positions[ticks]], rotation=90)
