"""Hyperparameters are part of a family's label, as in `runs[lr=3e-4,optimizer=adam]`.

The label is all that is stored, so they survive renaming, merging and export with no further bookkeeping.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from stepgrid._support import nearest
from stepgrid.errors import InputError

_NAME = r"[^\W\d]\w*"
_LABEL = re.compile(rf"(.*)\[({_NAME}=[^,\[\]]*(?:,{_NAME}=[^,\[\]]*)*)\]", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
PREFIX = "family_"  # It goes before a name that already means something else, such as a metric.


def family_label(name: str, hyperparameters: Mapping[str, Any]) -> str:
    """`name` may have hyperparameters of its own, to which these are added."""
    if not hyperparameters:
        return name
    name, earlier = split_family(name)
    texts = (
        key + "=" + re.sub(r"[%,\[\]]", lambda found: quote(found[0]), str(value))
        for key, value in {**earlier, **hyperparameters}.items()
    )
    return f"{name}[{','.join(texts)}]"


def split_family(label: str) -> tuple[str, dict[str, str]]:
    """The family's name, and its hyperparameters as they are spelt."""
    if not (found := _LABEL.fullmatch(label)):
        return label, {}
    pairs = (text.partition("=") for text in found[2].split(","))
    return found[1], {key: unquote(value) for key, _, value in pairs}


def hyperparameter_names(families: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for family in families for name in split_family(family)[1]))


def hyperparameter_named(name: str, families: Iterable[str]) -> str | None:
    """The hyperparameter that a selector or a coordinate of this name means, if any."""
    known = hyperparameter_names(families)
    return next((form for form in (name, name.removeprefix(PREFIX)) if form in known), None)


def unknown_option(name: str, known: Sequence[str]) -> InputError:
    advice = nearest(name, known) if known else f"To make it one, put {{{name}}} in a template."
    return InputError(f"There is no option or hyperparameter {name!r}. {advice}")


def hyperparameter_columns(families: Sequence[str], taken: Collection[str]) -> dict[str, list[Any]]:
    """Each family's values: numbers if all are numbers, and otherwise text. A lacking one is NaN or empty."""
    columns: dict[str, list[Any]] = {}
    for name in hyperparameter_names(families):
        texts = [split_family(family)[1].get(name, "") for family in families]
        values: list[Any] = texts
        if all(re.fullmatch(r"\d{1,18}", text) for text in texts):
            values = list(map(int, texts))
        elif not _are_versions(texts) and all(_NUMBER.fullmatch(text) for text in filter(None, texts)):
            values = [float(text or "nan") for text in texts]
        columns[PREFIX + name if name in taken else name] = values
    return columns


def comparable(value: Any, among: Iterable[str] = ()) -> tuple[float, str]:
    """Equal for 3e-4, '3e-4' and '0.0003'. Numbers sort by their value, and before text."""
    text = str(value).strip()
    return (float(text), "") if _NUMBER.fullmatch(text) and not _are_versions(among) else (float("inf"), text)


def _are_versions(texts: Iterable[str]) -> bool:
    """Where there are both 1.1 and 1.10, they are names and not numbers."""
    decimals = {text for text in texts if re.fullmatch(r"\d+\.\d+", text)}
    return len(set(map(float, decimals))) < len(decimals)


def in_family_order(families: Iterable[str]) -> list[str]:
    def place(family: str) -> Any:
        name, hyperparameters = split_family(family)
        return name, [(key, comparable(value)) for key, value in hyperparameters.items()], family

    return sorted(families, key=place)


def families_with(families: Sequence[str], name: str, values: Sequence[Any]) -> list[str]:
    """Those whose hyperparameter has one of the values. Each value must be found."""
    spelt = {family: text for family in families if (text := split_family(family)[1].get(name)) is not None}
    place = partial(comparable, among=set(spelt.values()))
    for value in values:
        if place(value) not in map(place, spelt.values()):
            choices = sorted(set(spelt.values()), key=comparable)
            advice = nearest(value, choices) if choices else "None of the selected families has one."
            raise InputError(f"There is no {name} {value!r}. {advice}")
    return [family for family, text in spelt.items() if place(text) in map(place, values)]
