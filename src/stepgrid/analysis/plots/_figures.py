"""The figures, panels, axes and style that all plots share."""

import math
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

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
_MOST_TICKS = 7
_LETTER_WIDTH, _GAP = 0.64, 0.7  # As shares of the font's size.


@dataclass(frozen=True)
class Layout:
    """The arguments of `plot` that say how to draw, and not what."""

    x: str = "step"
    xscale: str = "log"
    ax: Any = None
    sharey: bool = False
    width: float | None = None
    is_across_families: bool = False  # Whether `x` is such as a learning rate.

    @property
    def x_label(self) -> str:
        return AXES.get(self.x, self.x)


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
    most: int = 24,
    keeps_height: bool = False,
) -> tuple[Any, list[Any]]:
    """A figure and its Axes: new ones, or the user's.

    Args:
        size, margin: In inches, of a panel and of the room for a legend, unless the layout has a width.
        selectors: Those that would make the panels fewer.
        most: The most panels that a new figure may have.
        keeps_height: Whether a panel needs all its height at any width, as for a label on every row.
    """
    if layout.ax is not None:
        axes = list(np.ravel(layout.ax))
        if len(axes) < count:
            raise InputError(
                f"There are {count} panels to draw but {len(axes)} Axes. Select with {selectors}."
            )
        figure, axes = axes[0].get_figure(root=True), axes[:count]
    elif count > most:
        raise InputError(f"That would take {count} panels. Select fewer with {selectors}.")
    else:
        if not columns:
            room = max(1, int(layout.width // _NARROWEST_PANEL)) if layout.width else 4
            columns = min(room, 4, count if count <= 3 else math.ceil(math.sqrt(count)))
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


def short(value: float, *, exponent: bool = False) -> str:
    """Such as 512, 143k, 300B or 1e21."""
    if value and (exponent or value >= 1e15):
        return f"{value:.2g}".replace("+", "")
    for scale, letter in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if value >= scale:
            return f"{value / scale:.4g}{letter}"
    return f"{value:.4g}"


def set_x_axis(panel: Any, positions: np.ndarray, scale: str = "log") -> None:
    """A log axis keeps 0, to the left of the first power of ten."""
    positive = positions[positions > 0]
    first, last = (positive.min(), positive.max()) if len(positive) else (1, 1)
    low, high = math.floor(math.log10(first)), math.floor(math.log10(last))
    if scale == "log" and (positions == 0).any():
        panel.set_xscale("symlog", linthresh=10.0**low, linscale=0.12 * max(3, high - low + 1))
    else:
        panel.set_xscale(scale)
    panel.xaxis.set_major_locator(_FittingTicks(range(low, high + 1) if scale == "log" else None))
    panel.xaxis.set_major_formatter(_ShortNumbers(exponents=last >= 1e15))
    panel.xaxis.set_minor_locator(ticker.NullLocator())
    transform = panel.xaxis.get_transform()
    left, right = transform.transform(np.array([positions.min(), last], dtype=float))
    margin = 0.04 * (right - left) or 0.5
    panel.set_xlim(transform.inverted().transform(np.array([left - margin, right + margin])))


def set_axis_of_values(panel: Any, positions: np.ndarray, scale: str) -> None:
    """For a hyperparameter, whose values may be small or negative. A few get a tick each."""
    values = np.unique(positions)
    if scale == "log" and values[0] <= 0:
        panel.set_xscale("symlog", linthresh=np.abs(values[values != 0]).min(initial=1))
    else:
        panel.set_xscale(scale)
    places = panel.xaxis.get_transform().transform(values.astype(float))
    if len(values) <= _MOST_TICKS and (np.diff(places) > np.ptp(places) / 9).all():
        panel.set_xticks(values, [f"{value:.3g}" for value in values])
        panel.xaxis.set_minor_locator(ticker.NullLocator())


def set_log_y_axis(panel: Any) -> None:
    def minor_label(value: float, _: int) -> str:
        """Within one decade there may be no major tick. Labels at 5, 7, 8 and 9 would be crowded."""
        decades = np.ptp(np.log10(panel.get_ylim()))
        return short(value) if decades < 0.5 or (decades < 1 and f"{value:e}"[0] in "2346") else ""

    panel.set_yscale("log")
    panel.yaxis.set_major_formatter(lambda value, _: short(value))
    panel.yaxis.set_minor_formatter(minor_label)


class _ShortNumbers(ticker.Formatter):
    def __init__(self, *, exponents: bool) -> None:
        self._exponents = exponents  # One style holds along the whole axis.

    def __call__(self, x: float, pos: int | None = None) -> str:
        return short(x, exponent=self._exponents)


class _FittingTicks(ticker.Locator):
    """They are chosen as the figure is drawn, so they also fit a figure that is resized."""

    axis: Any

    def __init__(self, powers: range | None) -> None:
        """`powers` are the powers of ten of a log axis."""
        self._powers = powers

    def __call__(self) -> list[float]:
        left, right = sorted(self.axis.get_view_interval())
        for choice in self._choices(left, right):
            ticks = [tick for tick in choice if left <= tick <= right]
            if 2 <= len(ticks) <= _MOST_TICKS and self._fit(ticks):
                return ticks
        return [float(self.axis.get_data_interval().max())]

    def _choices(self, left: float, right: float) -> Iterator[list[float]]:
        """The densest come first."""
        if powers := self._powers:
            for multiples in (1, 2, 5), (1, 3):
                yield [0.0, *(multiple * 10.0**power for power in powers for multiple in multiples)]
            for stride in range(1, len(powers) + 1):
                yield [0.0, *(10.0**power for power in powers[::-stride][::-1])]
        for count in range(_MOST_TICKS - 1, 0, -1):
            locator = ticker.MaxNLocator(count, steps=[1, 2, 5, 10], integer=True)
            yield list(locator.tick_values(max(0, left), right))

    def _fit(self, ticks: list[float]) -> bool:
        axes = self.axis.axes
        font = self.axis.majorTicks[0].label1.get_fontsize() * axes.figure.dpi / 72
        places = axes.get_xaxis_transform().transform([(tick, 0) for tick in ticks])[:, 0]
        widths = np.array([len(self.axis.major.formatter(tick)) for tick in ticks]) * _LETTER_WIDTH * font
        return bool((abs(np.diff(places)) >= (widths[1:] + widths[:-1]) / 2 + _GAP * font).all())
