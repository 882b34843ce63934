"""Telling models apart, in a plot or the report: by panel, then by colour, and then by dashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr

from stepgrid._support import (
    UNNAMED,
    comparable,
    hyperparameter_named,
    hyperparameter_names,
    model_name,
    nearest,
    split_family,
)
from stepgrid.errors import InputError

Model = tuple[int, int]  # Its positions along `family` and `size`.

# Okabe and Ito's colours, which stay distinct with any kind of colour blindness.
DISTINCT_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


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
        return [DISTINCT_COLOURS[n % len(DISTINCT_COLOURS)] for n in range(count)]


def ordered_colours(count: int) -> list[str]:
    """Two or more along viridis, of which the last is the darkest."""
    from matplotlib import colormaps, colors

    return [colors.to_hex(colormaps["viridis"](0.85 * (1 - n / (count - 1)))) for n in range(count)]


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
        if not (own := hyperparameter_named(name, self._families.values())):
            choices = ["family", "size", *self.hyperparameters]
            raise InputError(f"Curves cannot be told apart by {name!r}. {nearest(name, choices)}")
        texts = {model: split_family(family)[1].get(own, "") for model, family in self._families.items()}
        places = {model: comparable(text, texts.values()) for model, text in texts.items()}
        titles = {model: f"{own}={text}" if text else f"no {own}" for model, text in texts.items()}
        return _grouping(own, titles, places, is_ordered=not any(text for _, text in places.values()))

    def varying(self) -> list[Grouping]:
        """The groupings that tell some of them apart, with the most natural one for colours first."""
        is_one_study = len({split_family(family)[0] for family in self._families.values()}) == 1
        names = [*self.hyperparameters, "family"] if is_one_study else ["family", *self.hyperparameters]
        return [own for own in map(self.grouped_by, ["size", *names]) if len(own.titles) > 1]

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
    dashes: int  # The number of a pattern, of which 0 is a solid line.


class Style:
    """How each model's curves look, given what `hue` and `col` name."""

    def __init__(self, models: Models, hue: str | None = None, col: str | None = None) -> None:
        self._models = models
        self.columns = models.grouped_by(col) if col else None
        in_columns = [self.columns.name] if self.columns else []
        natural = (own for own in models.varying() if own.name not in in_columns)
        self._hues = models.grouped_by(hue) if hue else next(natural, models.grouped_by("family"))
        self._rest = models.grouped_by_the_rest([self._hues.name, *in_columns])
        self._colours = self._hues.colours

    def look_of(self, model: Model) -> Look:
        hue, dashes = self._hues.group_of[model], self._rest.group_of[model]
        if len(self._rest.titles) == 1 and self._hues.name == "family":
            dashes = hue  # There may be more families than colours.
        return Look(self._models.name_of(model), self._colours[hue], dashes)

    def legend(self) -> list[Look]:
        """An entry for each model if that is short, and otherwise for each colour and each pattern."""
        hues, rest = self._hues, self._rest
        is_short = len(self._models.all) <= max(len(hues.titles), len(rest.titles))
        if is_short and hues.name in ("family", "size") and not self.columns:
            return list(map(self.look_of, self._models.all))
        members = {group: model for model, group in hues.group_of.items()}
        has_patterns = len(rest.titles) > 1
        return [
            *(
                Look(title, self._colours[n], 0 if has_patterns else self.look_of(members[n]).dashes)
                for n, title in enumerate(hues.titles)
            ),
            *(Look(title, "0.2", n) for n, title in enumerate(rest.titles) if has_patterns),
        ]
