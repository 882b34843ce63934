"""The panels, axes and style that all figures share."""

import math
from typing import Any

import numpy as np

from stepgrid.errors import InputError

AXES = {"step": "Training step", "tokens": "Training tokens", "flops": "Training FLOPs"}
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # labels are users' text
    "legend.frameon": False,
}


def panels(
    count: int, ax: Any, size: tuple[float, float], margin: float, selectors: str, columns: int | None = None
) -> tuple[Any, list[Any]]:
    """A figure and its Axes: new ones, or the user's. `selectors` would make the panels fewer."""
    import matplotlib.pyplot as plt

    if ax is not None:
        if len(axes := list(np.ravel(ax))) < count:
            raise InputError(
                f"There are {count} panels to draw but {len(axes)} Axes. Select with {selectors}."
            )
        return axes[0].get_figure(root=True), axes[:count]
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns + margin, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def label_columns(panel: Any, positions: np.ndarray) -> None:
    """Of a heat map, which gives every checkpoint the same width."""
    ticks = np.unique(np.linspace(0, len(positions) - 1, 14).round().astype(int))
    panel.set_xticks(ticks, [short(position) for position in positions[ticks]], rotation=90)


def log_axis_with_zero(panel: Any, positions: np.ndarray) -> None:
    from matplotlib.ticker import NullLocator

    positive = positions[positions > 0]
    first, last = (positive.min(), positive.max()) if len(positive) else (1, 1)
    low, high = math.floor(math.log10(first)), math.floor(math.log10(last))
    stride = math.ceil((high - low + 1) / 6)
    ticks = [10.0**power for power in range(low, high + 1, stride)]
    if high - low < 2:
        ticks = [m * 10.0**power for power in range(low, high + 1) for m in (1, 2, 5)]
    if (positions == 0).any():
        panel.set_xscale("symlog", linthresh=10.0**low, linscale=0.12 * max(3, high - low + 1))
        ticks.insert(0, 0)
    else:
        panel.set_xscale("log")
    exponents = last >= 1e15  # one style along the whole axis
    panel.set_xticks(ticks, [short(tick, exponent=exponents) for tick in ticks])
    panel.xaxis.set_minor_locator(NullLocator())
    scale = panel.xaxis.get_transform()
    left, right = scale.transform(np.array([positions.min(), last], dtype=float))
    margin = 0.04 * (right - left) or 0.5
    panel.set_xlim(scale.inverted().transform(np.array([left - margin, right + margin])))


def short(value: float, *, exponent: bool = False) -> str:
    """Such as 512, 143k, 300B or 1e21."""
    if exponent or value >= 1e15:
        return f"{value:.2g}".replace("+", "")
    for scale, letter in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if value >= scale:
            return f"{value / scale:.3g}{letter}"
    return f"{value:.3g}"
