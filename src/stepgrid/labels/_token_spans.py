"""Ranges of tokens, as in `tokens="1e9..2e10"`."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from stepgrid._support import as_list, listing
from stepgrid.errors import InputError

_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_NOT_KNOWN = "Their tokens are not known: give the grid tokens_per_step, or select by step."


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
