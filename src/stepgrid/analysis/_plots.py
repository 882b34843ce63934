"""Figures, with matplotlib."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stepgrid._support import listing
from stepgrid.analysis._array_plots import plot_array
from stepgrid.analysis._axes import AXES, STYLE, label_columns, log_axis_with_zero, panels, short
from stepgrid.analysis._curves import emergence
from stepgrid.analysis._inputs import (
    chance_level,
    mean_over_seeds,
    selected,
    wants_log_scale,
    with_all_dimensions,
)
from stepgrid.analysis._series import Curve, colour, curves, model_name
from stepgrid.errors import InputError
from stepgrid.results import DIMENSIONS, group_members

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DASHES = ["-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]
_MOST_PANELS = {"curves": 24, "heatmap": 4}


def plot(
    dataset: xr.Dataset,
    metric: str,
    *,
    x: str = "step",
    kind: str = "curves",
    ax: Any = None,
    **selectors: Any,
) -> "Figure":
    """Draw a metric over training, and return the figure.

    Given a Dataset from `open_arrays`, it draws that array, with a panel for each run. "heatmap" then has a
    row for each layer, or whatever its first dimension is, and shows the largest over any others. "curves"
    has one for each entry, such as a head, and names the strongest. Its dimensions are selectors too, as in
    `layer=3`.

    Args:
        x: "step", "tokens" or "flops", on a log axis that keeps 0.
        kind: "curves" has a panel for each task, with the mean and range of each model's seeds.
            Members of a group are left out unless `task` names them. "heatmap" has a panel for
            each model, with tasks sorted by `emergence`.
        ax: An Axes, or one for each panel.
        **selectors: Labels, such as `task="blimp"`.
    """
    import matplotlib.pyplot as plt

    if x not in AXES or kind not in _MOST_PANELS:
        raise InputError(f"x must be one of {listing(AXES)}, and kind one of {listing(_MOST_PANELS)}.")
    # A notebook sets matplotlib up at its first figure. Within rc_context that would be undone, and it would
    # show no later figure.
    plt.close(plt.figure())
    if "task" in dataset.attrs or set(dataset.dims) - set(DIMENSIONS):
        with plt.rc_context(STYLE):
            return plot_array(dataset, metric, x, kind, ax, selectors)
    dataset = with_all_dimensions(selected(dataset, metric, selectors))
    if kind == "curves" and selectors.get("task") is None:
        hidden = group_members(dataset[[metric]]) or group_members(dataset)
        rest = dataset.drop_sel(task=list(hidden))
        dataset = rest if rest[metric].notnull().any() else dataset
    dataset = dataset[[name for name in (metric, "status") if name in dataset]].compute()
    measured = dataset[metric].notnull()
    if not measured.any():
        raise InputError(f"None of the selected cells has a value for {metric}.")
    dataset = dataset.isel(
        {d: measured.any([o for o in measured.dims if o != d]).values for d in ("family", "size", "task")}
    )
    if x not in dataset.coords or (dataset[x].isnull() & dataset[metric].notnull()).any():
        raise InputError(f"Some of these checkpoints' {x} are not known. Plot against x='step'.")
    with plt.rc_context(STYLE):
        return (_curves if kind == "curves" else _heatmaps)(dataset, metric, x, ax)


def _panels(
    kind: str, count: int, ax: Any, size: tuple[float, float], margin: float
) -> tuple[Any, list[Any]]:
    what = "task=" if kind == "curves" else "family= and size="
    if ax is None and count > _MOST_PANELS[kind]:
        other = ", or use kind='heatmap'" if kind == "curves" else ""
        raise InputError(f"That would take {count} panels. Select fewer with {what}{other}.")
    return panels(count, ax, size, margin, what, columns=count if kind == "heatmap" else None)


def _curves(dataset: xr.Dataset, metric: str, x: str, ax: Any) -> Any:
    by_task = list(curves(dataset, metric, x))
    figure, axes = _panels("curves", len(by_task), ax, (4.4, 3.2) if len(by_task) == 1 else (3.2, 2.6), 1.4)
    chances = np.broadcast_to(chance_level(dataset, metric), len(by_task))
    for panel, own, task, chance in zip(axes, by_task, dataset["task"].values, chances, strict=True):
        for curve in own:
            tint, name = (
                colour(dataset, curve.family, curve.size),
                model_name(dataset, curve.family, curve.size),
            )
            dashes = _DASHES[curve.family % len(_DASHES)]
            panel.plot(curve.x, curve.mean, color=tint, ls=dashes, lw=1.3, marker="o", ms=2.2, label=name)
            if (curve.low < curve.high).any():
                panel.fill_between(curve.x, curve.low, curve.high, color=tint, alpha=0.2, lw=0)
        if not np.isnan(chance):
            panel.axhline(chance, color="0.45", ls=":", lw=1, zorder=0)
        log_axis_with_zero(panel, np.concatenate([curve.x for curve in own]))
        if wants_log_scale(metric):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter(lambda value, _: short(value))
            panel.yaxis.set_minor_formatter(
                lambda value, _, p=panel: short(value) if np.ptp(np.log10(p.get_ylim())) < 1 else ""
            )
        panel.set(title=textwrap.fill(str(task), 34), xlabel=AXES[x], ylabel=metric)
        panel.grid(color="0.92", lw=0.6)
        panel.set_axisbelow(True)
    handles = _legend(dataset, [curve for own in by_task for curve in own], bool(np.isfinite(chances).any()))
    labels = [handle.get_label() for handle in handles]
    if ax is None:
        figure.legend(handles, labels, loc="outside right center")
    else:
        axes[-1].legend(handles, labels, fontsize=8)
    return figure


def _legend(dataset: xr.Dataset, drawn: list[Curve], chance: bool) -> list[Any]:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    families, sizes = dataset["family"].values, dataset["size"].values
    models = sorted({(curve.family, curve.size) for curve in drawn})
    if len(models) <= max(len(families), len(sizes)):
        entries = [(model_name(dataset, *m), colour(dataset, *m), m[0]) for m in models]
    else:
        entries = [(size, colour(dataset, 0, i), 0) for i, size in enumerate(sizes)]
        entries += [(family, "0.2", i) for i, family in enumerate(families)]
    handles: list[Any] = [
        Line2D([], [], label=name, color=tint, ls=_DASHES[i % len(_DASHES)]) for name, tint, i in entries
    ]
    if any((curve.low < curve.high).any() for curve in drawn):
        handles.append(Patch(color="0.5", alpha=0.3, lw=0, label="range of seeds"))
    return handles + ([Line2D([], [], color="0.45", ls=":", lw=1, label="chance")] if chance else [])


def _heatmaps(dataset: xr.Dataset, metric: str, x: str, ax: Any) -> Any:
    from matplotlib import colormaps, colors

    means = mean_over_seeds(dataset[metric])
    models = np.argwhere(means.notnull().any(["step", "task"]).values).tolist()
    names = max(len(str(task)) for task in dataset["task"].values)
    size = (
        3 + min(2.5, 0.1 * dataset.sizes["step"]) + 0.055 * names,
        1.6 + 0.135 * max(6, dataset.sizes["task"]),
    )
    figure, axes = _panels("heatmap", len(models), ax, size, 0.8)
    scale = (colors.LogNorm if wants_log_scale(metric) else colors.Normalize)(
        float(means.min()), float(means.max())
    )
    palette = colormaps["viridis" if means.attrs.get("higher_is_better", 1) else "viridis_r"].with_extremes(
        bad="0.9"
    )
    for panel, (family, size_index) in zip(axes, models, strict=True):
        values = means.isel(family=family, size=size_index)
        steps = values.notnull().any("task")
        if "status" in dataset:
            steps |= (dataset["status"].isel(family=family, size=size_index) != "absent").any(
                ["seed", "task"]
            )
        values = values.isel(step=steps.values).dropna("task", how="all")
        emerged = emergence(values.to_dataset(), metric)["step"].values
        order = np.argsort(emerged, kind="stable")  # never goes last
        image = panel.imshow(values.values.T[order], palette, scale, aspect="auto", interpolation="nearest")
        rows = np.flatnonzero(~np.isnan(emerged[order]))
        columns = np.searchsorted(values["step"].values, emerged[order][rows])
        panel.scatter(columns, rows, s=12, color="white", edgecolor="black", lw=0.6)
        label_columns(panel, values[x].values)
        panel.set_yticks(range(len(order)), values["task"].values[order], fontsize=7)
        panel.set(title=model_name(dataset, family, size_index), xlabel=f"{AXES[x]} (dots mark emergence)")
    figure.colorbar(image, ax=axes, label=metric, shrink=min(1, 3.5 / size[1]))
    return figure
