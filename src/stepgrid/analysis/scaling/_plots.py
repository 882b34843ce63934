"""A scaling law beside the points that it was fitted to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from stepgrid.analysis.plots import (
    AXES,
    Layout,
    add_legend,
    ordered_colours,
    panels,
    set_x_axis,
    short,
    styled,
)
from stepgrid.analysis.scaling._fits import AccuracyLaw, LossLaw, RunPoints


def plot_scaling_law(
    runs: Sequence[RunPoints],
    loss: LossLaw,
    accuracy: AccuracyLaw | None,
    metrics: tuple[str, str | None],
    ax: Any,
    width: float | None,
) -> Any:
    layout, sizes = Layout(ax=ax, width=width), sorted({run.params for run in runs})
    colours = dict(zip(sizes, ordered_colours(len(sizes)), strict=True))
    with styled(layout):
        figure, axes = panels(2 if accuracy else 1, layout, (4.0, 3.2), 1.4, "fewer metrics")
        _draw_loss(axes[0], runs, loss, colours)
        axes[0].set_ylabel(metrics[0])
        if accuracy:
            for run in runs:
                axes[1].plot(*run.pairs.T, ".", ms=2.5, color=colours[run.params])
            least, most = axes[1].get_xlim()
            losses = np.linspace(least, most, 200)
            axes[1].plot(losses, accuracy(losses), color="0.2", lw=1)
            axes[1].set(xlabel=metrics[0], ylabel=metrics[1])
        handles = []
        for size, colour in colours.items():
            rounded = short(float(f"{size:.3g}"))
            handles.append(
                Line2D([], [], color=colour, marker="o", ms=3, ls="", label=f"{rounded} parameters")
            )
        add_legend(figure, axes, [*handles, Line2D([], [], color="0.2", lw=1, label="fit")], layout)
    return figure


def _draw_loss(panel: Any, runs: Sequence[RunPoints], law: LossLaw, colours: dict[float, str]) -> None:
    """Against tokens, with a line for each size. A law without tokens is one line against parameters."""
    places = [run.tokens if law.B else np.full(len(run.tokens), run.params) for run in runs]
    for run, x in zip(runs, places, strict=True):
        panel.plot(x, run.losses, "o", ms=3, color=colours[run.params])
    line = np.geomspace(min(map(np.min, places)), 2 * max(map(np.max, places)), 100)
    if law.B:
        for size, colour in colours.items():
            panel.plot(line, law(size, line), color=colour, lw=1)
    else:
        panel.plot(line, law(line, 1), color="0.2", lw=1)
    set_x_axis(panel, line)
    panel.set_xlabel(AXES["tokens" if law.B else "params"])
