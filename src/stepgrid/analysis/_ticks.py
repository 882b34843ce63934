"""Axes of steps, tokens or parameters, whose ticks thin out until their labels fit."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import ticker

_MOST_TICKS = 7
_LETTER_WIDTH, _GAP = 0.64, 0.7  # As shares of the font's size.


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
        visible = ([tick for tick in ticks if left <= tick <= right] for ticks in self._choices(left, right))
        return next(
            (ticks for ticks in visible if 2 <= len(ticks) <= _MOST_TICKS and self._fit(ticks)), None
        ) or [float(self.axis.get_data_interval().max())]

    def _choices(self, left: float, right: float) -> Iterator[list[float]]:
        """The densest come first."""
        if powers := self._powers:
            for multiples in (1, 2, 5), (1, 3):
                yield [0.0, *(multiple * 10.0**power for power in powers for multiple in multiples)]
            for stride in range(1, len(powers) + 1):
                yield [0.0, *(10.0**power for power in powers[::-stride][::-1])]
        for count in range(_MOST_TICKS - 1, 0, -1):
            yield list(
                ticker.MaxNLocator(count, steps=[1, 2, 5, 10], integer=True).tick_values(max(0, left), right)
            )

    def _fit(self, ticks: list[float]) -> bool:
        axes = self.axis.axes
        font = self.axis.majorTicks[0].label1.get_fontsize() * axes.figure.dpi / 72
        places = axes.get_xaxis_transform().transform([(tick, 0) for tick in ticks])[:, 0]
        widths = np.array([len(self.axis.major.formatter(tick)) for tick in ticks]) * _LETTER_WIDTH * font
        return bool((abs(np.diff(places)) >= (widths[1:] + widths[:-1]) / 2 + _GAP * font).all())
