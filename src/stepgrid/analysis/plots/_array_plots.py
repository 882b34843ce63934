"""Figures of an array from `open_arrays`, with a panel for each run."""

import math
import textwrap
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps, colors

from stepgrid._support import as_list, listing, nearest
from stepgrid.analysis._inputs import any_by, selected
from stepgrid.analysis.plots._figures import Layout, label_columns, panels, set_title, set_x_axis, short
from stepgrid.analysis.plots._styles import DISTINCT_COLOURS
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED, hyperparameter_named
from stepgrid.results import CHECKPOINT, RUN

_OF_RUNS = "family=, size= and seed="
_MOST_RUNS = 12
_MOST_CURVES = 10_000
_MOST_IN_A_LEGEND = 13
_MOST_LAYERS = 130
_STRONGEST = 5
_MOST_ROW_LABELS = 33
_MOST_TICKS_ON_A_MAP = 12


class _Run(NamedTuple):
    name: str
    values: xr.DataArray  # Over `step` and then the array's own dimensions, without padding.


def plot_array(arrays: xr.Dataset, name: str, kind: str, layout: Layout, selectors: Mapping[str, Any]) -> Any:
    runs, x = _runs_of(_selected_array(arrays, name, selectors)), layout.x
    if not runs:
        raise InputError(f"None of the selected cells has a value for {name}.")
    if any(x not in run.values.coords or run.values[x].isnull().any() for run in runs):
        raise InputError(f"Some of these checkpoints' {x} are not known. Plot against x='step'.")
    is_one_step = all(run.values.shape[0] == 1 and run.values.ndim == 3 for run in runs)
    if kind == "maps" or (kind == "heatmap" and is_one_step and _are_signed(runs)):
        return _maps(runs, layout)
    if kind == "heatmap":
        return _heat_maps(runs, layout)
    figure, axes = panels(len(runs), layout, (5, 3.2), 0, _OF_RUNS, min(2, len(runs)), most=_MOST_RUNS)
    for panel, run in zip(axes, runs, strict=True):
        _draw_curves(panel, run, layout, is_signed=_are_signed(runs))
    return figure


def _selected_array(arrays: xr.Dataset, name: str, selectors: Mapping[str, Any]) -> xr.DataArray:
    known = [str(key) for key, array in arrays.items() if array.dtype.kind in "biuf"]
    if name not in known:
        raise InputError(f"There is no array of numbers called {name!r}. {nearest(name, known)}")
    inner = [str(dim) for dim in arrays[name].dims if dim not in CHECKPOINT]
    families = np.ravel(arrays["family"]).tolist() if "family" in arrays.coords else []
    labels = {key: value for key, value in selectors.items() if key not in inner and value is not None}
    for key in labels:
        if key not in (*CHECKPOINT, "tokens") and not hyperparameter_named(key, families):
            raise InputError(f"{name} has no dimension {key!r}. It has {listing([*CHECKPOINT, *inner], 10)}.")
    values = selected(arrays, None, labels)[name]
    for dim in (dim for dim in inner if selectors.get(dim) is not None):
        entries, wanted = values[dim].values.astype(str), list(map(str, as_list(dim, selectors[dim])))
        if missing := [label for label in wanted if label not in entries]:
            raise InputError(f"There is no {dim} {missing[0]!r}. {nearest(missing[0], entries.tolist())}")
        values = values.isel({dim: np.isin(entries, wanted)})
    return values.expand_dims([dim for dim in CHECKPOINT if dim not in values.dims])


def _runs_of(values: xr.DataArray) -> list[_Run]:
    runs = []
    for places in product(*(range(values.sizes[dim]) for dim in RUN)):
        run = values.isel(dict(zip(RUN, places, strict=True))).transpose("step", ...).astype(float).compute()
        if run.notnull().any():
            labels = [str(run[dim].item()) for dim in ("family", "size") if dim in run.coords]
            seed = [f"seed {run['seed'].item()}"] if values.sizes["seed"] > 1 else []
            title = " ".join([*(label for label in labels if label != UNNAMED), *seed])
            runs.append(_Run(textwrap.fill(title, 40), _without_padding(run)))
    return runs


def _without_padding(values: xr.DataArray) -> xr.DataArray:
    """Leave out the steps and entries that only other runs have. An undefined first layer stays."""
    values = values.dropna("step", how="all")
    for dim in values.dims[1:]:
        is_filled = any_by(values.notnull(), dim).values
        is_numbered = values[dim].dtype.kind in "iu"
        values = values.isel({dim: slice(np.flatnonzero(is_filled)[-1] + 1) if is_numbered else is_filled})
    return values if values.ndim > 1 else values.expand_dims(entry=[values.name], axis=1)


def _heat_maps(runs: list[_Run], layout: Layout) -> Any:
    first, x = runs[0].values, layout.x
    is_signed = _are_signed(runs)
    rows = [_strongest(run.values) if is_signed else run.values.max(run.values.dims[2:]) for run in runs]
    palette, scale = _colours_for(rows, is_signed=is_signed)
    longest = max(len(str(label)) for label in first[first.dims[1]].values[:_MOST_ROW_LABELS])
    size = (
        3.8 + 0.06 * longest,
        max(3, 1.2 + 0.12 * min(max(shown.shape[1] for shown in rows), _MOST_ROW_LABELS)),
    )
    figure, axes = panels(len(runs), layout, size, 0.8, _OF_RUNS, most=_MOST_RUNS)
    for panel, run, shown in zip(axes, runs, rows, strict=True):
        image = panel.imshow(
            shown.values.T, palette, scale, aspect="auto", interpolation="nearest", origin="lower"
        )
        labels = shown[shown.dims[1]].values
        ticks = range(0, len(labels), math.ceil(len(labels) / _MOST_ROW_LABELS))
        panel.set_yticks(ticks, labels[ticks].astype(str), fontsize=8)
        label_columns(panel, shown[x].values)
        panel.set(title=run.name, xlabel=layout.x_label, ylabel=shown.dims[1])
    reduced = [str(dim) for dim in first.dims[2:] if first.sizes[dim] > 1]
    summary = f", {'strongest' if is_signed else 'largest'} over {listing(reduced)}" if reduced else ""
    figure.colorbar(image, ax=axes, label=_name_of(first) + summary)
    return figure


def _maps(runs: list[_Run], layout: Layout) -> Any:
    first = runs[0].values
    if first.ndim != 3:
        raise InputError(
            f"A map needs two dimensions, such as layer and head, but {first.name} has "
            f"{listing(first.dims[1:])}. Use kind='heatmap'."
        )
    maps = [(run.name, at_step) for run in runs for at_step in run.values]
    palette, scale = _colours_for([run.values for run in runs], is_signed=_are_signed(runs))
    figure, axes = panels(len(maps), layout, (2.9, 2.7), 1, f"step=, {_OF_RUNS}")
    for panel, (name, shown) in zip(axes, maps, strict=True):
        image = panel.imshow(
            shown.values, palette, scale, aspect="auto", interpolation="nearest", origin="lower"
        )
        for axis, dim in zip((panel.yaxis, panel.xaxis), shown.dims, strict=True):
            ticks = range(0, shown.sizes[dim], math.ceil(shown.sizes[dim] / _MOST_TICKS_ON_A_MAP))
            axis.set_ticks(ticks, shown[dim].values[ticks].astype(str))
            axis.set_label_text(dim)
        set_title(panel, f"{name}, {layout.x} {short(shown[layout.x].item())}".lstrip(", "))
    figure.colorbar(image, ax=axes, label=_name_of(first))
    return figure


def _name_of(values: xr.DataArray) -> str:
    return str(values.attrs.get("long_name", values.name))


def _are_signed(runs: list[_Run]) -> bool:
    """Whether the measure says so, or the values lie on both sides of 0 by more than noise."""
    low, high = min(float(run.values.min()) for run in runs), max(float(run.values.max()) for run in runs)
    return bool(runs[0].values.attrs.get("signed", -low > 0.1 * high > 0))


def _strongest(values: xr.DataArray) -> xr.DataArray:
    """Over all but the first two dimensions, the value that is furthest from 0."""
    highest, lowest = values.max(values.dims[2:]), values.min(values.dims[2:])
    return highest.where(highest >= -lowest, lowest)


def _colours_for(arrays: list[xr.DataArray], *, is_signed: bool) -> tuple[Any, Any]:
    finite = np.concatenate([array.values[np.isfinite(array.values)] for array in arrays])
    if not is_signed:
        scale = colors.Normalize(finite.min(initial=np.inf), finite.max(initial=-np.inf))
        return colormaps["viridis"].with_extremes(bad="0.9"), scale
    reach = np.abs(finite).max(initial=0) or 1
    return colormaps["RdBu_r"].with_extremes(bad="0.6"), colors.Normalize(-reach, reach)


def _draw_curves(panel: Any, run: _Run, layout: Layout, *, is_signed: bool) -> None:
    values, dims, x = run.values, run.values.dims[1:], layout.x
    curves, positions = values.values.reshape(len(values), -1).T, values[x].values
    if len(curves) > _MOST_CURVES:
        raise InputError(
            f"That would be {len(curves):,} curves. Select some with {dims[0]}=, or use kind='heatmap'."
        )
    names = [".".join(map(str, labels)) for labels in product(*(values[dim].values for dim in dims))]
    title = ".".join(map(str, dims))
    lines = panel.plot(positions, curves.T, color="0.75", lw=0.6)
    if _is_a_short_series(values):
        tinted, tints = np.arange(len(curves)), list(colormaps["viridis"](np.linspace(0.88, 0, len(curves))))
        named = np.unique(np.linspace(0, len(curves) - 1, _MOST_IN_A_LEGEND).round().astype(int))
    else:
        reason, named = _outstanding(np.abs(curves) if is_signed else curves)
        tinted, tints, title = named, list(DISTINCT_COLOURS), f"{reason}\n({title})"
    for rank, (number, tint) in enumerate(zip(tinted, tints, strict=False)):
        lines[number].set(color=tint, lw=1.4, marker="o", ms=2.5, zorder=3 + 1 / (1 + rank))
    handles, labels = [lines[number] for number in named], [_wrapped(names[number]) for number in named]
    panel.legend(handles, labels, title=title, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
    if is_signed:
        panel.axhline(0, color="0.3", lw=0.8, zorder=1)
    set_x_axis(panel, positions, layout.xscale)
    panel.set(title=run.name, xlabel=layout.x_label, ylabel=_name_of(values))
    panel.grid(color="0.92", lw=0.6)
    panel.set_axisbelow(True)


def _is_a_short_series(values: xr.DataArray) -> bool:
    """Whether the curves differ along one dimension, and are few, or are numbered as layers are."""
    varying = [values[dim] for dim in values.dims[1:] if values.sizes[dim] > 1]
    return len(varying) <= 1 and all(
        len(labels) <= (_MOST_LAYERS if labels.dtype.kind in "iu" else _MOST_IN_A_LEGEND)
        for labels in varying
    )


def _outstanding(curves: np.ndarray) -> tuple[str, np.ndarray]:
    """Those that rise highest. If all reach one peak, as at a reference's step, those that change most."""
    peaks, troughs = np.fmax.reduce(curves, 1), np.fmin.reduce(curves, 1)
    is_one_peak = np.isclose(np.nanmin(peaks), np.nanmax(peaks))
    reason, strengths = ("Most changed", peaks - troughs) if is_one_peak else ("Strongest", peaks)
    return reason, np.argsort(-strengths, kind="stable")[:_STRONGEST]


def _wrapped(name: str) -> str:
    """A matrix's name is broken after a dot."""
    return textwrap.fill(name.replace(".", ". "), 28).replace(". ", ".")
