"""What the analyses read from a Dataset: a metric, its direction, its error and its chance level."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from stepgrid._support import listing, nearest, warn
from stepgrid.errors import InputError
from stepgrid.labels import (
    KnownByLabels,
    hyperparameter_named,
    hyperparameter_names,
    match_hyperparameters,
    match_labels,
    match_tokens,
    means_last,
    model_name,
    select,
    step_rules,
)
from stepgrid.results import (
    CHECKPOINT,
    DIMENSIONS,
    DIRECTION_OF,
    LOGGED,
    is_perplexity,
    is_score,
    metric_names,
)


def check_metric(dataset: xr.Dataset, metric: str) -> None:
    if metric not in (known := metric_names(dataset)):
        raise InputError(f"There is no metric {metric!r}. {nearest(metric, known)}")


def selected(dataset: xr.Dataset, metric: str | None, selectors: Mapping[str, Any]) -> xr.Dataset:
    """As with `sel`, one value drops its dimension and a list keeps it."""
    if metric is not None:
        check_metric(dataset, metric)
    families = np.ravel(dataset["family"]).tolist() if "family" in dataset.coords else []
    for name, selector in selectors.items():
        if name not in (*DIMENSIONS, "tokens") and not hyperparameter_named(name, families):
            labels = listing([*DIMENSIONS, "tokens", *hyperparameter_names(families)], 12)
            raise InputError(f"There is no option or label {name!r}. The labels are {labels}.")
        if selector is not None and name != "tokens":
            dataset = _with_labels(dataset, name, selector)
    if selectors.get("tokens") is not None:
        dataset = _with_tokens(dataset, selectors["tokens"])
    return dataset.sortby("step") if "step" in dataset.dims else dataset


def selected_in_full(dataset: xr.Dataset, metrics: Sequence[str], selectors: Mapping[str, Any]) -> xr.Dataset:
    """It has all five dimensions, even those of which one label is selected."""
    for metric in metrics:
        check_metric(dataset, metric)
    return with_all_dimensions(selected(dataset, None, selectors))


def _with_labels(dataset: xr.Dataset, name: str, selector: Any) -> xr.Dataset:
    """A hyperparameter keeps the dimension `family`, since several families may have its value."""
    if name == "step" and means_last(selector):
        selector = [_last_step(dataset)] if np.ndim(selector) else _last_step(dataset)
    if name == "step":
        run = [KnownByLabels(("", "", 0, step)) for step in np.ravel(dataset["step"]).tolist()]
        labels: list[Any] = [checkpoint.labels[3] for checkpoint in select(run, step=selector)]
        is_one = np.ndim(selector) == 0 and len(labels) == 1 and isinstance(step_rules(selector)[0], int)
    elif name in DIMENSIONS:
        labels = match_labels(name, selector, np.ravel(dataset[name]).tolist())
        is_one = np.ndim(selector) == 0 and len(labels) == 1
    else:
        labels = match_hyperparameters({name: selector}, np.ravel(dataset["family"]).tolist())
        name, is_one = "family", False
    return dataset.sel({name: labels[0] if is_one else labels}) if name in dataset.dims else dataset


def has_value(dataset: xr.Dataset, metrics: Sequence[str]) -> xr.DataArray:
    """By cell, for any of the metrics."""
    return dataset[metrics].notnull().to_dataarray().any("variable")


def any_by(flags: xr.DataArray, *kept: Hashable) -> xr.DataArray:
    """`any` over all other dimensions."""
    return flags.any([dim for dim in flags.dims if dim not in kept])


def has_score(dataset: xr.Dataset, metrics: list[str]) -> xr.DataArray:
    """By cell. A training log may go further than the checkpoints, so it counts only if it is alone."""
    is_filled = has_value(dataset, metrics).compute()
    is_scored = is_filled & (dataset.get("method", "") != LOGGED)
    return is_scored if is_scored.any() else is_filled


def _last_step(dataset: xr.Dataset) -> int:
    steps = dataset["step"].where(any_by(has_score(dataset, metric_names(dataset)), *CHECKPOINT))
    of_runs = np.unique(along(steps, "step").max("step"))
    ends = of_runs[~np.isnan(of_runs)].astype(int).tolist()
    if len(ends) != 1:
        raise InputError(
            f"These runs do not end at one step, but at {listing(ends) or 'none'}. Name a step, or open the "
            "results with step='last'."
        )
    return ends[0]


def _with_tokens(dataset: xr.Dataset, selector: Any) -> xr.Dataset:
    """Models reach a number of tokens at different steps, so each loses its own cells outside the range."""
    tokens = dataset["tokens"] if "tokens" in dataset.coords else xr.DataArray(np.nan)
    is_inside = xr.DataArray(match_tokens(selector, tokens.values), dims=tokens.dims)
    fills = {**dict.fromkeys(metric_names(dataset), np.nan), "status": "absent"}
    dataset = dataset.assign(
        {name: dataset[name].where(is_inside, fill) for name, fill in fills.items() if name in dataset}
    )
    return dataset.isel(step=any_by(is_inside, "step").values) if "step" in is_inside.dims else dataset


def with_all_dimensions(dataset: xr.Dataset) -> xr.Dataset:
    """Puts back those that `sel` or a mean has dropped."""
    for name in DIMENSIONS:
        if name not in dataset.dims:
            stand_in = 0 if name in ("seed", "step") else "all"
            label = dataset[name].item() if name in dataset.coords else stand_in
            dataset = dataset.drop_vars(name, errors="ignore").expand_dims({name: [label]})
    return dataset.transpose(*DIMENSIONS)


def along(values: xr.DataArray, dimension: str) -> xr.DataArray:
    """Ready to be reduced over `dimension`."""
    if dimension not in values.dims:
        values = values.expand_dims(dimension)
    return values.chunk({dimension: -1}) if values.chunks else values


def reduced(
    block: Callable[..., np.ndarray], names: list[str], dimension: str, *arrays: xr.DataArray
) -> xr.Dataset:
    """`block` turns a last axis of `dimension` into one of `names`, a chunk at a time under Dask."""
    stacked = xr.apply_ufunc(
        block,
        *arrays,
        input_core_dims=[[dimension]] * len(arrays),
        output_core_dims=[["result"]],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {"result": len(names)}, "allow_rechunk": True},
        output_dtypes=[float],
        keep_attrs=False,
    )
    return xr.Dataset({name: stacked.isel(result=i) for i, name in enumerate(names)})


def direction(dataset: xr.Dataset, metric: str) -> int:
    """1 if higher is better, -1 if lower is, and 0 if that is not known.

    A metric such as `1 - ds["acc"]` has the attributes of `acc`. It takes that metric's direction only as
    far as it rises or falls with it. A user states a direction as True or False, and stepgrid as 1 or 0.
    """
    stated = dataset[metric].attrs.get("higher_is_better")
    sources = _made_from(dataset[metric], metric)
    if isinstance(stated, bool) or not sources:
        return 0 if stated is None else 1 if stated else -1
    [(source, higher), *others] = sources.items()
    if others or source not in dataset:
        return 0
    pairs = np.stack([each.values.ravel() for each in xr.broadcast(dataset[source], dataset[metric])])
    pairs = np.unique(pairs[:, np.isfinite(pairs).all(0)], axis=1)
    slopes = set(np.sign(np.diff(pairs[1]))) - {0}
    is_a_function_of_it = np.diff(pairs[0]).all()
    return int(slopes.pop()) * (1 if higher else -1) if is_a_function_of_it and len(slopes) == 1 else 0


def is_a_skill(metric: str) -> bool:
    """A bias has a direction, but is not something that a model learns, loses or is best at."""
    return metric not in ("pct_stereotype", "likelihood_diff", "likelihood_difference")


def _made_from(values: xr.DataArray, metric: str) -> dict[str, int]:
    """The metrics that it was worked out from, with their directions. Empty if it is as it was measured."""
    marks = {name: higher for name, higher in values.attrs.items() if str(name).startswith(DIRECTION_OF)}
    sources = {name.removeprefix(DIRECTION_OF): higher for name, higher in marks.items()}
    return {} if list(sources) == [metric] else sources


def sign(dataset: xr.Dataset, metric: str, higher_is_better: bool | None) -> int:
    """As `direction`, for an analysis that needs one."""
    if higher_is_better is not None:
        return 1 if higher_is_better else -1
    if known := direction(dataset, metric):
        return known
    if sources := _made_from(dataset[metric], metric):
        raise InputError(
            f"{metric} was worked out from {listing(sources)}, and there is no telling which way it "
            "improves. Pass higher_is_better=."
        )
    warn(
        f"It is not known which way {metric} improves, so higher is taken as better. Pass higher_is_better=."
    )
    return 1


def standard_error(dataset: xr.Dataset, metric: str) -> xr.DataArray | None:
    name = error_name(dataset, metric)
    return dataset[name] if name else None


def error_name(dataset: xr.Dataset, metric: str) -> str | None:
    """A filter's name comes after `_stderr`, as in exact_match_stderr_strict_match."""
    names = (n for n in metric_names(dataset) if n != metric and n.replace("_stderr", "", 1) == metric)
    return next(names, None)


def scores_in(dataset: xr.Dataset) -> list[str]:
    """The metrics, without standard errors and counts."""
    return [name for name in metric_names(dataset) if is_score(name)]


def chance_level(dataset: xr.Dataset, metric: str) -> xr.DataArray:
    """NaN unless the metric is a share of right choices. A table may have percentages, which are none."""
    is_an_accuracy = metric.lower().partition("_")[0] in ("acc", "accuracy") and "_stderr" not in metric
    applies = is_an_accuracy or metric == "gold_prob"
    if applies and "chance" in dataset.coords and not _made_from(dataset[metric], metric):
        chance = dataset["chance"].reset_coords(drop=True)
        return chance.where(~any_by(dataset[metric].reset_coords(drop=True) > 1, *chance.dims))
    return xr.DataArray(np.nan)


def name_of_model(one_model: xr.Dataset | xr.DataArray) -> str:
    return model_name(one_model["family"].item(), one_model["size"].item())


def share(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")
    return value


def mean_over_seeds(values: xr.DataArray, *, are_runs: bool = True) -> xr.DataArray:
    """For a perplexity it is the geometric mean, which one slow seed does not swamp.

    It is NaN at a step that one of a model's seeds lacks, where it would jump though no run does. Without
    `are_runs`, what lies along the steps is different models, each with seeds of its own.
    """
    if is_perplexity(str(values.name)) and not (values <= 0).any():
        mean = xr.ufuncs.exp(xr.ufuncs.log(values).mean("seed")).assign_attrs(values.attrs)
    else:
        mean = values.mean("seed", keep_attrs=True)
    if not (are_runs and "step" in values.dims):
        return mean
    return mean.where(values.count("seed") == values.notnull().any("step").sum("seed"))


def seed_means(dataset: xr.Dataset, metric: str) -> xr.Dataset:
    """A metric's mean over seeds, with its count of items and its error over both seeds and items."""
    values, of_items = dataset[metric], standard_error(dataset, metric)
    means, n_seeds = mean_over_seeds(values), values.count("seed")
    with np.errstate(all="ignore"):
        spread = xr.ufuncs.log(values) if is_perplexity(metric) else values
        variance = (
            ((spread - spread.mean("seed")) ** 2).sum("seed") / (n_seeds - 1).where(n_seeds > 1) / n_seeds
        )
    errors = variance**0.5 * (means if is_perplexity(metric) else 1)
    if of_items is not None:  # All seeds have the same items, so this part does not shrink with their number.
        of_items = of_items.mean("seed")
        errors = xr.ufuncs.hypot(errors.fillna(0), of_items).fillna(errors)
    counts = {"n_items": dataset["n_items"].max("seed")} if "n_items" in dataset else {}
    return xr.Dataset({metric: means, f"{metric}_stderr": errors.drop_attrs(), **counts})
