"""Selecting by label, hyperparameter or tokens, in the same way for grids, stores and Datasets."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from stepgrid._support import as_list, listing, nearest, whole_number
from stepgrid.errors import InputError
from stepgrid.labels._hyperparameters import (
    families_with,
    hyperparameter_named,
    hyperparameter_names,
    split_family,
)
from stepgrid.labels._labels import UNNAMED, plain_label

_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_NOT_KNOWN = "Their tokens are not known: give the grid tokens_per_step, or select by step."


def means_last(step: Any) -> bool:
    """Whether a selector of steps asks for each run's last."""
    return step is not None and as_list("step", step) == ["last"]


def match_labels(name: str, selector: Any, present: Sequence[Any]) -> list[Any]:
    """The labels that a selector names.

    A size may be written 160, '160', '160m' or '160M'. A family's name stands for all its hyperparameters. A
    task's plain name stands for its label with settings, if it has only one.
    """
    matched = []
    for value in as_list(name, selector):
        if name in ("seed", "step"):
            forms: list[Any] = [whole_number(name, value)]
        else:
            text = str(value).strip()
            forms = [text, text.lower(), *([f"{text}m", f"{text}b"] if name == "size" else [])]
        found = [form for form in forms if form in present][:1]
        if name == "family" and not found:
            found = [family for family in present if split_family(family)[0] in forms]
        if name == "task" and not found:
            found = [task for task in present if plain_label(task) in forms]
            if len(found) > 1:
                raise InputError(
                    f"The task {value!r} could be {listing(found)}. Give one of those labels, or select the "
                    "setting when you open the results."
                )
        if not found:
            shown = [label for label in present if label != UNNAMED]
            advice = nearest(forms[0], shown) if shown else f"None was given a {name}."
            raise InputError(f"There is no {name} {value!r}. {advice}")
        matched += found
    return list(dict.fromkeys(matched))


def match_hyperparameters(selectors: Mapping[str, Any], families: Sequence[str]) -> list[str]:
    """The families that have these hyperparameters. Each selector is one value or a list, or None for all."""
    kept = list(families)
    for given, selector in selectors.items():
        if not (name := hyperparameter_named(given, families)):
            known = hyperparameter_names(families)
            advice = nearest(given, known) if known else f"To make it one, put {{{given}}} in a template."
            raise InputError(f"There is no option or hyperparameter {given!r}. {advice}")
        if selector is not None:
            kept = families_with(kept, name, as_list(given, selector))
    return kept


def token_spans(selector: Any) -> list[tuple[float, float]]:
    """The least and the most of each range. A single count is a range of its own."""
    spans = []
    for value in as_list("tokens", selector):
        low, dots, high = (text.strip() for text in str(value).partition(".."))
        ends = [low or "0", high] if dots else [low, low]
        if not low + high or not all(_COUNT.fullmatch(end) for end in ends if end):
            raise InputError(
                "tokens must be a range such as '1e9..2e10', '..500M' or '1.5B..', or a count, not "
                f"{value!r}."
            )
        spans.append((_count(ends[0]), _count(ends[1])))
    return spans


def match_tokens(selector: Any, counts: Sequence[float] | np.ndarray) -> np.ndarray:
    """Which counts are selected. Each range must hold some, and NaN is in none."""
    counts, is_selected = np.asarray(counts, dtype=float), np.zeros(np.shape(counts), dtype=bool)
    known = np.unique(counts[~np.isnan(counts)])
    for value, (low, high) in zip(as_list("tokens", selector), token_spans(selector), strict=True):
        if not (is_inside := (low <= counts) & (counts <= high)).any():
            near = sorted({*known[known < low][-1:], *known[known > high][:1]})
            advice = f"The nearest have {listing(f'{count:.0f}' for count in near)}."
            raise InputError(f"No checkpoint has {value} tokens. {advice if near else _NOT_KNOWN}")
        is_selected |= is_inside
    return is_selected


def _count(text: str) -> float:
    if not (found := _COUNT.fullmatch(text)):
        return math.inf
    return float(Decimal(found[1].replace("_", "")).scaleb(_POWERS[found[2].lower()]))
