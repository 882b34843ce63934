"""`plot`, which checks its arguments and picks the kind of figure."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from stepgrid._support import as_list, flag, one_of, real
from stepgrid.analysis._inputs import any_by, direction, error_name, has_value, selected_in_full
from stepgrid.analysis.plots._other_axes import families_as_steps, values_by_family
from stepgrid.analysis.plots._styles import sizes_as_steps
from stepgrid.errors import InputError
from stepgrid.results import DIMENSIONS, group_members

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    dataset: xr.Dataset,
    metric: str | Sequence[str],
    *,
    x: str = "step",
    kind: str = "curves",
    ax: Any = None,
    hue: str | None = None,
    col: str | None = None,
    xscale: str | None = None,
    sharey: bool = False,
    width: float | None = None,
    **selectors: Any,
) -> "Figure":
    """Draw a metric over training, and return the figure.

    Given a Dataset from `open_arrays`, it draws that array, with a panel for each run. "heatmap" then has a
    row for each layer, or whatever its first dimension is, and shows the largest over any others. "curves"
    has one for each entry, such as a head, and names the strongest. Its dimensions are selectors too, as in
    `layer=3`. "maps" has a panel of layer by head for each step. Signed effects are red above 0 and blue
    below, and count by their size.

    Args:
        metric: One, or for curves a list, such as `["loss", "acc"]`.
        x: "step", "tokens" or "flops". Or "params", for each model's last checkpoint against its size. Or
            any numeric coordinate, such as "lr" or "alpha": there is then a curve for each step, or for six
            of them unless `step` selects.
        kind: "curves" has a panel for each task, with the mean and range of each model's seeds or, for
            one seed, its standard error. Members of a group are left out unless `task` names them.
            "heatmap" has a panel for each model, with tasks sorted by `emergence`.
        ax: An Axes, or one for each panel.
        hue: What colours stand for: "family", "size" or a hyperparameter. Dashes show any other difference.
        col: Likewise, what gets a column of panels for each of its values.
        xscale: "log", which keeps step 0, or "linear". By default log, unless a hyperparameter spans less
            than a factor of ten.
        sharey: Give all panels of a metric one y axis.
        width: In inches, as it is to be printed, such as 3.25 for a column. Type is then sized for print.
        **selectors: Labels and hyperparameters, such as `task="blimp"` or `lr=3e-4`.
    """
    # These import matplotlib, which is slow to load.
    from stepgrid.analysis.plots._array_plots import plot_array
    from stepgrid.analysis.plots._curve_plots import plot_curves, plot_heat_maps
    from stepgrid.analysis.plots._figures import AXES, Layout, styled

    one_of("curves", "heatmap", "maps")("kind", kind)
    metrics = list(dict.fromkeys(as_list("metric", metric)))
    is_array = "task" in dataset.attrs or set(dataset.dims) - set(DIMENSIONS)
    if kind == "maps" and not is_array:
        raise InputError("kind='maps' draws an array. Give it a Dataset from open_arrays, or use --array.")
    by_family = None if x in AXES else values_by_family(dataset, x)
    if (is_array or kind != "curves") and (len(metrics) > 1 or hue or col or x == "params" or by_family):
        raise InputError(
            f"Several metrics, hue, col and x={x if by_family else 'params'!r} are only for curves of "
            "tasks. Leave them out."
        )
    if kind != "curves" and (sharey or xscale == "linear"):
        raise InputError(
            "A heat map has a column for each checkpoint, so it takes neither sharey nor xscale."
        )
    inches = None if width is None else real(1, below=100)("width, in inches,", width)
    scale = _natural_scale(by_family) if xscale is None else one_of("log", "linear")("xscale", xscale)
    layout = Layout(x, scale, ax, flag("sharey", sharey), inches, is_across_families=bool(by_family))
    with styled(layout):
        if is_array:
            return plot_array(dataset, metrics[0], kind, layout, selectors)
        dataset = _measured_part(dataset, metrics, selectors, hides_members=kind == "curves")
        if by_family:
            selected = {
                family: by_family[family] for family in dataset["family"].values if family in by_family
            }
            if not selected:
                raise InputError(f"None of the selected families has a value of {x}.")
            dataset = families_as_steps(dataset, metrics, x, selected, keeps_all_steps="step" in selectors)
        if x not in dataset.coords or (dataset[x].isnull() & has_value(dataset, metrics)).any():
            raise InputError(f"Some of these checkpoints' {x} are not known. Plot against x='step'.")
        if kind == "heatmap":
            return plot_heat_maps(dataset, metrics[0], layout)
        dataset = sizes_as_steps(dataset, metrics) if x == "params" else dataset
        return plot_curves(dataset, metrics, layout, hue, col)


def _natural_scale(by_family: Mapping[str, float] | None) -> str:
    if not by_family:
        return "log"
    return "log" if max(by_family.values()) > 9.99 * min(by_family.values()) > 0 else "linear"


def _measured_part(
    dataset: xr.Dataset, metrics: list[str], selectors: Mapping[str, Any], *, hides_members: bool
) -> xr.Dataset:
    """The selected models and tasks that have a value for one of the metrics, in memory."""
    dataset = selected_in_full(dataset, metrics, selectors)
    if hides_members and selectors.get("task") is None:
        hidden = group_members(dataset[metrics]) or group_members(dataset)
        rest = dataset.drop_sel(task=list(hidden))
        dataset = rest if all(rest[metric].notnull().any() for metric in metrics) else dataset
    errors = filter(None, (error_name(dataset, metric) for metric in metrics))
    directions = {metric: direction(dataset, metric) for metric in metrics}
    needed = dict.fromkeys([*metrics, *errors, "status", "n_items"])
    dataset = dataset[[name for name in needed if name in dataset]].compute()
    for metric in filter(directions.get, metrics):
        dataset[metric] = dataset[metric].assign_attrs(higher_is_better=directions[metric] > 0)
    if empty := [metric for metric in metrics if dataset[metric].isnull().all()]:
        raise InputError(f"None of the selected cells has a value for {empty[0]}.")
    measured = has_value(dataset, metrics)
    return dataset.isel({dim: any_by(measured, dim).values for dim in ("family", "size", "task")})
