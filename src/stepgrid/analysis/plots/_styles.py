"""Curves as they are drawn, in a plot or the report, and telling their models apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from stepgrid._support import listing, nearest, warn
from stepgrid.analysis._inputs import has_value, mean_over_seeds, standard_error
from stepgrid.errors import InputError
from stepgrid.labels import (
    UNNAMED,
    comparable,
    hyperparameter_named,
    hyperparameter_names,
    model_name,
    split_family,
)
from stepgrid.results import is_perplexity

RANGE_OF_SEEDS, STANDARD_ERROR = "range of seeds", "± standard error"
Model = tuple[int, int]  # Its positions along `family` and `size`.
# Okabe and Ito's colours, which stay distinct with any kind of colour blindness.
DISTINCT_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_MARKERS = ["circle", "square", "triangle", "diamond", "inverted_triangle"]


@dataclass(frozen=True)
class Curve:
    model: Model
    x: np.ndarray
    mean: np.ndarray  # NaN, and so a gap, where cells failed, are pending, or only some seeds have.
    low: np.ndarray
    high: np.ndarray
    band: str  # What `low` and `high` show. It is empty if there is nothing to show.
    seeds: dict[int, tuple[np.ndarray, np.ndarray]]  # Each one's x and values, if they differ in their steps.

    @property
    def all_x(self) -> np.ndarray:
        return np.concatenate([self.x, *(x for x, _ in self.seeds.values())])


def curves(
    dataset: xr.Dataset, metric: str, x: str = "step", *, are_runs: bool = True
) -> Iterator[list[Curve]]:
    """Those of each task in turn. The Dataset has all five dimensions. See also `mean_over_seeds`."""
    values, errors = dataset[metric].values, standard_error(dataset, metric)
    present, expected = ~np.isnan(values), _expected(dataset, [metric]).values
    axis = dataset[x].broadcast_like(dataset[metric].isel(seed=0, task=0, drop=True)).values
    means = mean_over_seeds(dataset[metric], are_runs=are_runs).values
    ranges = np.fmin.reduce(values, 2), np.fmax.reduce(values, 2)
    of_one_seed = ranges if errors is None else _within(means, np.fmax.reduce(errors.values, 2), metric)
    for task in range(values.shape[-1]):
        of_task = []
        for family, size in np.argwhere(present[..., task].any((2, 3))).tolist():
            of_model = family, size, slice(None), slice(None), task  # [seed, step]
            seeds = np.flatnonzero(present[of_model].any(1))
            is_partial = present[of_model].any(0) & np.isnan(means[family, size, :, task])
            # A step that only some seeds were meant to have is no gap in their mean.
            steps = expected[of_model][seeds].all(0) if is_partial.any() else expected[of_model].any(0)
            summaries = means, *(ranges if len(seeds) > 1 else of_one_seed)
            mean, low, high = (summary[family, size, steps, task] for summary in summaries)
            low, high = (np.where(np.isnan(mean), np.nan, edge) for edge in (low, high))
            band = "" if not (low < high).any() else RANGE_OF_SEEDS if len(seeds) > 1 else STANDARD_ERROR
            apart = {
                int(dataset["seed"][seed]): (axis[family, size, own], values[of_model][seed, own])
                for seed, own in zip(seeds, expected[of_model][seeds], strict=True)
                if is_partial.any()
            }
            of_task.append(Curve((family, size), axis[family, size, steps], mean, low, high, band, apart))
        yield of_task


def _expected(dataset: xr.Dataset, metrics: Sequence[str]) -> xr.DataArray:
    """The cells that have a value or should have. A step that a run does not have is no gap."""
    present = has_value(dataset, metrics)
    return present | dataset["status"].isin(["failed", "pending"]) if "status" in dataset else present


def _within(means: np.ndarray, errors: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    if not is_perplexity(metric):
        return means - errors, means + errors
    with np.errstate(all="ignore"):
        return means / (1 + errors / means), means + errors  # A log axis has no room for a band below 0.


def sizes_as_steps(dataset: xr.Dataset, metrics: Sequence[str]) -> xr.Dataset:
    """Each model's last checkpoint, laid out so that a family's sizes make one curve."""
    is_expected = _expected(dataset, metrics).any("seed")
    last = dataset.sizes["step"] - 1 - is_expected.isel(step=slice(None, None, -1)).argmax("step")
    ends = dataset.isel(step=last.drop_vars(last.coords)).reset_coords()
    _warn_if_larger_models_end_sooner(ends, is_expected.any("step"))
    ends = ends[[*dataset.data_vars, "params"]].set_coords("params").drop_vars("size").rename(size="step")
    ends = ends.assign_coords(
        {name: dataset[name] for name in dataset.coords if dataset[name].dims == ("task",)}
    )
    return ends.expand_dims(size=[UNNAMED]).transpose("family", "size", "seed", "step", "task")


def _warn_if_larger_models_end_sooner(ends: xr.Dataset, is_drawn: xr.DataArray) -> None:
    """An unfinished run would look like inverse scaling. Sizes are in order of their parameters."""
    has_tokens = "tokens" in ends and (ends["tokens"].notnull() | ~is_drawn).all()
    trained = ends["tokens" if has_tokens else "step"].where(is_drawn)
    is_short = (trained < 0.9 * trained.cumulative("size").max()).any("task").to_series()
    if short := [model_name(*model) for model in is_short.index[is_short]]:
        warn(
            f"The last checkpoint of {listing(short)} has had less training than that of a smaller model. To "
            "compare the models at one step, give step=."
        )


@dataclass(frozen=True)
class Grouping:
    """Models, grouped by their family, their size or a hyperparameter."""

    name: str
    titles: list[str]  # Of each group, in order.
    group_of: dict[Model, int]
    is_ordered: bool

    @property
    def colours(self) -> list[str]:
        count = len(self.titles)
        if self.is_ordered and count > 1:
            return ordered_colours(count)
        return DISTINCT_COLOURS[:count] if count <= len(DISTINCT_COLOURS) else ordered_colours(count, "turbo")


def ordered_colours(count: int, palette: str = "viridis") -> list[str]:
    """Two or more along a palette, of which the last is the darkest."""
    from matplotlib import colormaps, colors

    return [colors.to_hex(colormaps[palette](0.85 * (1 - n / (count - 1)))) for n in range(count)]


class Models:
    """The models that are drawn."""

    def __init__(self, dataset: xr.Dataset, models: Sequence[Model]) -> None:
        self.all = sorted(set(models))
        self._families = {model: str(dataset["family"].values[model[0]]) for model in self.all}
        self._sizes = {model: str(dataset["size"].values[model[1]]) for model in self.all}
        self.hyperparameters = hyperparameter_names(self._families.values())

    def name_of(self, model: Model) -> str:
        return model_name(self._families[model], self._sizes[model])

    def grouped_by(self, name: str) -> Grouping:
        if name == "family":
            return _grouping(name, self._families, {model: model[0] for model in self.all}, is_ordered=False)
        if name == "size":
            titles = {m: "no size" if size == UNNAMED else size for m, size in self._sizes.items()}
            return _grouping(name, titles, {model: model[1] for model in self.all}, is_ordered=True)
        key = hyperparameter_named(name, self._families.values())
        if not key:
            choices = ["family", "size", *self.hyperparameters]
            raise InputError(f"Curves cannot be told apart by {name!r}. {nearest(name, choices)}")
        texts = {model: split_family(family)[1].get(key, "") for model, family in self._families.items()}
        places = {model: comparable(text, texts.values()) for model, text in texts.items()}
        titles = {model: f"{key}={text}" if text else f"no {key}" for model, text in texts.items()}
        return _grouping(key, titles, places, is_ordered=not any(text for _, text in places.values()))

    def varying(self) -> list[Grouping]:
        """The groupings that tell some of them apart, with the most natural one for colours first."""
        is_one_study = len({split_family(family)[0] for family in self._families.values()}) == 1
        names = [*self.hyperparameters, "family"] if is_one_study else ["family", *self.hyperparameters]
        return [grouping for grouping in map(self.grouped_by, ["size", *names]) if len(grouping.titles) > 1]

    def grouped_by_the_rest(self, used: Sequence[str]) -> Grouping:
        """By whatever else tells them apart."""
        parts = []
        if "family" not in used:
            names = {model: split_family(family)[0] for model, family in self._families.items()}
            parts.append(_grouping("", names, names, is_ordered=False))
            parts += [self.grouped_by(name) for name in self.hyperparameters if name not in used]
        if "size" not in used:
            parts.append(self.grouped_by("size"))
        parts = [part for part in parts if len(part.titles) > 1]
        titles = {model: ", ".join(part.titles[part.group_of[model]] for part in parts) for model in self.all}
        firsts = {titles[model]: model for model in reversed(self.all)}
        return _grouping("", titles, {model: firsts[titles[model]] for model in self.all}, is_ordered=False)


def _grouping(name: str, titles: dict[Model, str], places: dict[Model, Any], *, is_ordered: bool) -> Grouping:
    """Models of one place form a group."""
    order = sorted(set(places.values()))
    title_at = {places[model]: title for model, title in titles.items()}
    group_of = {model: order.index(place) for model, place in places.items()}
    return Grouping(name, [title_at[place] for place in order], group_of, is_ordered)


class Look(NamedTuple):
    title: str
    colour: str
    pattern: int  # The number of a way to draw the line and its points, of which 0 is solid with circles.

    @property
    def dashes(self) -> tuple[float, ...]:
        """The lengths of dash and gap in turn, in widths of the line. No two patterns have the same."""
        if self.pattern == 0:
            return ()
        n_dots, length = (self.pattern - 1) % 3, 4 + 5 * ((self.pattern - 1) // 3)
        return (length, 1.5, *[1, 1.5] * n_dots)

    @property
    def marker(self) -> str:
        return _MARKERS[self.pattern % len(_MARKERS)]


class Style:
    """How each model's curves look, given what `hue` and `col` name."""

    def __init__(self, models: Models, hue: str | None = None, col: str | None = None) -> None:
        self._models = models
        self.columns = models.grouped_by(col) if col else None
        in_columns = [self.columns.name] if self.columns else []
        natural = (grouping for grouping in models.varying() if grouping.name not in in_columns)
        self._hues = models.grouped_by(hue) if hue else next(natural, models.grouped_by("family"))
        self._rest = models.grouped_by_the_rest([self._hues.name, *in_columns])
        self._colours = self._hues.colours

    def look_of(self, model: Model) -> Look:
        hue, pattern = self._hues.group_of[model], self._rest.group_of[model]
        if len(self._rest.titles) == 1 and self._hues.name == "family":
            pattern = hue  # So that families can be told apart without colour.
        return Look(self._models.name_of(model), self._colours[hue], pattern)

    def legend(self) -> list[Look]:
        """An entry for each model if that is short, and otherwise for each colour and each pattern."""
        hues, rest = self._hues, self._rest
        is_short = len(self._models.all) <= max(len(hues.titles), len(rest.titles))
        if is_short and hues.name in ("family", "size") and not self.columns:
            return list(map(self.look_of, self._models.all))
        members = {group: model for model, group in hues.group_of.items()}
        has_patterns = len(rest.titles) > 1
        looks = [
            Look(title, self._colours[n], 0 if has_patterns else self.look_of(members[n]).pattern)
            for n, title in enumerate(hues.titles)
        ]
        return looks + [Look(title, "0.2", n) for n, title in enumerate(rest.titles) if has_patterns]
