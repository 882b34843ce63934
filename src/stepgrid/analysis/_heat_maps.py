"""Heat maps of task by step, with a panel for each model."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, colors

from stepgrid._support import model_name
from stepgrid.analysis._curves import emergence
from stepgrid.analysis._figures import AXES, Layout, label_columns, panels
from stepgrid.analysis._inputs import mean_over_seeds, wants_log_scale
from stepgrid.errors import InputError

_MOST_HEATMAPS = 4


def plot_heat_maps(dataset: xr.Dataset, metric: str, layout: Layout) -> Any:
    means = mean_over_seeds(dataset[metric])
    models = np.argwhere(means.notnull().any(["step", "task"]).values).tolist()
    names = max(len(str(task)) for task in dataset["task"].values)
    size = (
        3 + min(2.5, 0.1 * dataset.sizes["step"]) + 0.055 * names,
        1.6 + 0.135 * max(6, dataset.sizes["task"]),
    )
    if layout.ax is None and len(models) > _MOST_HEATMAPS:
        raise InputError(f"That would take {len(models)} panels. Select fewer with family= and size=.")
    figure, axes = panels(
        len(models), layout, size, 0.8, "family= and size=", columns=len(models), keeps_height=True
    )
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
        label_columns(panel, values[layout.x].values)
        panel.set_yticks(range(len(order)), values["task"].values[order], fontsize=7)
        panel.set(
            title=model_name(values["family"].item(), values["size"].item()),
            xlabel=AXES[layout.x] + ("\n" if layout.width else " ") + "(dots mark emergence)",
        )
    if layout.width:  # The panels need all of that.
        figure.colorbar(image, ax=axes, label=metric, location="bottom", fraction=0.15 / size[1])
    else:
        figure.colorbar(image, ax=axes, label=metric, shrink=min(1, 3.5 / size[1]))
    return figure
