"""Figures, with matplotlib."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stepgrid._support import as_list, listing, model_name
from stepgrid.analysis._array_plots import plot_array
from stepgrid.analysis._axes import AXES, STYLE, label_columns, panels
from stepgrid.analysis._curve_plots import plot_curves
from stepgrid.analysis._curves import emergence
from stepgrid.analysis._inputs import (
    check_metric,
    mean_over_seeds,
    selected,
    wants_log_scale,
    with_all_dimensions,
)
from stepgrid.errors import InputError
from stepgrid.results import DIMENSIONS, group_members

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = ["curves", "heatmap"]
_MOST_HEATMAPS = 4


def plot(
    dataset: xr.Dataset,
    metric: str | Sequence[str],
    *,
    x: str = "step",
    kind: str = "curves",
    ax: Any = None,
    hue: str | None = None,
    col: str | None = None,
    **selectors: Any,
) -> "Figure":
    """Draw a metric over training, and return the figure.

    Given a Dataset from `open_arrays`, it draws that array, with a panel for each run. "heatmap" then has a
    row for each layer, or whatever its first dimension is, and shows the largest over any others. "curves"
    has one for each entry, such as a head, and names the strongest. Its dimensions are selectors too, as in
    `layer=3`.

    Args:
        metric: One, or for curves a list, such as `["loss", "acc"]`.
        x: "step", "tokens" or "flops", on a log axis that keeps 0.
        kind: "curves" has a panel for each task, with the mean and range of each model's seeds.
            Members of a group are left out unless `task` names them. "heatmap" has a panel for
            each model, with tasks sorted by `emergence`.
        ax: An Axes, or one for each panel.
        hue: What colours stand for: "family", "size" or a hyperparameter. Dashes show any other difference.
        col: Likewise, what gets a column of panels for each of its values.
        **selectors: Labels and hyperparameters, such as `task="blimp"` or `lr=3e-4`.
    """
    import matplotlib.pyplot as plt

    if x not in AXES or kind not in _KINDS:
        raise InputError(f"x must be one of {listing(AXES)}, and kind one of {listing(_KINDS)}.")
    metrics = list(dict.fromkeys(as_list("metric", metric)))
    is_array = "task" in dataset.attrs or set(dataset.dims) - set(DIMENSIONS)
    if (is_array or kind == "heatmap") and (len(metrics) > 1 or hue or col):
        raise InputError("Several metrics, hue and col are only for curves of tasks. Leave them out.")
    # A notebook sets matplotlib up at its first figure. Within rc_context that would be undone, and it would
    # show no later figure.
    plt.close(plt.figure())
    with plt.rc_context(STYLE):
        if is_array:
            return plot_array(dataset, metrics[0], x, kind, ax, selectors)
        dataset = _measured_part(dataset, metrics, selectors, hides_members=kind == "curves")
        if x not in dataset.coords or any(
            (dataset[x].isnull() & dataset[n].notnull()).any() for n in metrics
        ):
            raise InputError(f"Some of these checkpoints' {x} are not known. Plot against x='step'.")
        if kind == "curves":
            return plot_curves(dataset, metrics, x, ax, hue, col)
        return _heatmaps(dataset, metrics[0], x, ax)


def _measured_part(
    dataset: xr.Dataset, metrics: list[str], selectors: Mapping[str, Any], *, hides_members: bool
) -> xr.Dataset:
    """The selected models and tasks that have a value for one of the metrics, in memory."""
    for metric in metrics:
        check_metric(dataset, metric)
    dataset = with_all_dimensions(selected(dataset, None, selectors))
    if hides_members and selectors.get("task") is None:
        hidden = group_members(dataset[metrics]) or group_members(dataset)
        rest = dataset.drop_sel(task=list(hidden))
        dataset = rest if all(rest[metric].notnull().any() for metric in metrics) else dataset
    dataset = dataset[[name for name in (*metrics, "status") if name in dataset]].compute()
    if empty := [metric for metric in metrics if dataset[metric].isnull().all()]:
        raise InputError(f"None of the selected cells has a value for {empty[0]}.")
    measured = dataset[metrics].to_dataarray().notnull()
    return dataset.isel(
        {d: measured.any([o for o in measured.dims if o != d]).values for d in ("family", "size", "task")}
    )


def _heatmaps(dataset: xr.Dataset, metric: str, x: str, ax: Any) -> Any:
    from matplotlib import colormaps, colors

    means = mean_over_seeds(dataset[metric])
    models = np.argwhere(means.notnull().any(["step", "task"]).values).tolist()
    names = max(len(str(task)) for task in dataset["task"].values)
    size = (
        3 + min(2.5, 0.1 * dataset.sizes["step"]) + 0.055 * names,
        1.6 + 0.135 * max(6, dataset.sizes["task"]),
    )
    if ax is None and len(models) > _MOST_HEATMAPS:
        raise InputError(f"That would take {len(models)} panels. Select fewer with family= and size=.")
    figure, axes = panels(len(models), ax, size, 0.8, "family= and size=", columns=len(models))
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
        panel.set(
            title=model_name(values["family"].item(), values["size"].item()),
            xlabel=f"{AXES[x]} (dots mark emergence)",
        )
    figure.colorbar(image, ax=axes, label=metric, shrink=min(1, 3.5 / size[1]))
    return figure
