"""The one selector, for grids, stores and Datasets: by label, hyperparameter, step or tokens."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import compress
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from stepgrid._support import as_list, listing, nearest, whole_number
from stepgrid.errors import InputError
from stepgrid.labels._hyperparameters import (
    families_with,
    hyperparameter_named,
    hyperparameter_names,
    split_family,
    unknown_option,
)
from stepgrid.labels._labels import UNNAMED, plain_label, step_name

Names = str | float | Iterable[str | float] | None
Numbers = int | Iterable[int] | None
Steps = int | str | Iterable[int | str] | None
Tokens = str | float | Iterable[str | float] | None
_RANGE = re.compile(r"(\d*)\.\.(\d*)")
_LOG_SPACED = re.compile(r"log:(\d+)|(\d+) log-spaced(?: steps)?")
_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_NOT_KNOWN = "Their tokens are not known: give the grid tokens_per_step, or select by step."


class Selectable(Protocol):
    @property
    def labels(self) -> tuple[str, str, int, int]:
        """Its family, size, seed and step."""

    @property
    def tokens(self) -> float | None: ...

    def is_at(self, steps: int | range) -> bool: ...


class KnownByLabels(NamedTuple):
    """A checkpoint of a store or a Dataset."""

    labels: tuple[str, str, int, int]
    tokens: float | None = None

    def is_at(self, steps: int | range) -> bool:
        return self.labels[3] in steps if isinstance(steps, range) else self.labels[3] == steps


C = TypeVar("C", bound=Selectable)


def select(
    checkpoints: Sequence[C],
    *,
    family: Names = None,
    size: Names = None,
    seed: Numbers = None,
    step: Steps = None,
    tokens: Tokens = None,
    hyperparameters: Mapping[str, Any] | None = None,
) -> list[C]:
    """Those that match, in the order asked for. Each value must match in at least one run."""
    by_run: dict[tuple[Any, ...], list[C]] = defaultdict(list)
    for checkpoint in checkpoints:
        by_run[checkpoint.labels[:3]].append(checkpoint)
    chosen_runs = _select_runs(list(by_run), {"family": family, "size": size, "seed": seed}, hyperparameters)
    runs = [by_run[run] for run in chosen_runs]
    if tokens is None:
        return _with_steps(runs, step, lambda _: True)
    with_tokens = set(_with_tokens([checkpoint for run in runs for checkpoint in run], tokens))
    chosen = _with_steps(runs, step, lambda checkpoint: checkpoint in with_tokens)
    if not chosen:
        raise InputError(f"None of the steps {step} has {tokens} tokens. Widen either.")
    return chosen


def _select_runs(
    runs: list[tuple[Any, ...]], selectors: Mapping[str, Any], hyperparameters: Mapping[str, Any] | None
) -> list[tuple[Any, ...]]:
    if hyperparameters:
        families = set(match_hyperparameters(hyperparameters, list(dict.fromkeys(run[0] for run in runs))))
        runs = [run for run in runs if run[0] in families]
    ranks = []
    for place, (name, selector) in enumerate(selectors.items()):
        present = list(dict.fromkeys(run[place] for run in runs))
        wanted = present if selector is None else match_labels(name, selector, present)
        ranks.append({label: rank for rank, label in enumerate(wanted)})
        runs = [run for run in runs if run[place] in ranks[-1]]
    return sorted(runs, key=lambda run: [rank[label] for rank, label in zip(ranks, run, strict=True)])


def _with_steps(runs: list[list[C]], selector: Steps, has_tokens: Callable[[C], bool]) -> list[C]:
    """The last step, and log-spaced ones, are taken from those that have the wanted tokens."""
    if selector is None:
        return [checkpoint for run in runs for checkpoint in run if has_tokens(checkpoint)]
    chosen: list[dict[C, None]] = [{} for _ in runs]
    for rule in step_rules(selector):
        found = [_at_steps(rule, run, has_tokens) for run in runs]
        if not any(found):
            steps = sorted({checkpoint.labels[3] for run in runs for checkpoint in run})
            what, near = (rule, rule) if isinstance(rule, int) else (f"in {rule}", None)
            raise InputError(f"There is no step {what}. {nearest(near, steps)}")
        for of_run, members in zip(chosen, found, strict=True):
            of_run |= dict.fromkeys(filter(has_tokens, members))
    return [checkpoint for members in chosen for checkpoint in members]


def _at_steps(rule: int | range | str, run: Sequence[C], has_tokens: Callable[[C], bool]) -> list[C]:
    if not isinstance(rule, str):
        return [checkpoint for checkpoint in run if checkpoint.is_at(rule)]
    count = 1 if rule == "last" else re.findall(r"\d+", rule)[0]
    candidates = sorted(checkpoint.labels[3] for checkpoint in run if has_tokens(checkpoint))
    steps = log_spaced(candidates, whole_number("The number of log-spaced steps", count, least=1))
    return [checkpoint for checkpoint in run if checkpoint.labels[3] in steps]


def _with_tokens(checkpoints: Sequence[C], selector: Tokens) -> list[C]:
    if uncounted := [step_name(*each.labels) for each in checkpoints if each.tokens is None]:
        raise InputError(
            f"The tokens of {listing(uncounted, 2)} are not known, so they cannot be selected by tokens. "
            "Give the grid tokens_per_step, or select by step."
        )
    return list(compress(checkpoints, match_tokens(selector, [each.tokens or 0 for each in checkpoints])))


def step_rules(selector: Steps) -> list[int | range | str]:
    """Each is one step, a range of steps, or text that asks for the last or for log-spaced ones."""
    rules: list[int | range | str] = []
    for value in [selector] if isinstance(selector, range) else as_list("step", selector):
        text = value.strip() if isinstance(value, str) else ""
        if isinstance(value, range) or text == "last" or _LOG_SPACED.fullmatch(text):
            rules.append(text or value)
        elif span := _RANGE.fullmatch(text):
            rules.append(range(int(span[1] or 0), int(span[2] or 2**62) + 1))
        elif text and not text.isdecimal():
            raise InputError(
                f"step must be a number, 'last', a range such as '1000..8000', or 'log:N' for N "
                f"log-spaced steps, not {value!r}."
            )
        else:
            rules.append(whole_number("step", value))
    return rules


def log_spaced(steps: Sequence[int], count: int) -> list[int]:
    """`count` of the sorted steps, with the first and last, evenly spread over log(1 + step)."""
    if count >= len(steps) or count == 1:
        return list(steps[-count:])
    logs = [math.log1p(step) for step in steps]
    picked = [0]
    for left in range(count - 1, 0, -1):
        # Aim afresh each time, since a sparse stretch may have forced a longer stride.
        aim = logs[picked[-1]] + (logs[-1] - logs[picked[-1]]) / left
        candidates = range(picked[-1] + 1, len(steps) - left + 1)
        picked.append(min(candidates, key=lambda i: abs(logs[i] - aim)))
    return [steps[i] for i in picked]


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
            raise unknown_option(given, hyperparameter_names(families))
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
    counts = np.asarray(counts, dtype=float)
    is_selected = np.zeros(counts.shape, dtype=bool)
    known = np.unique(counts[~np.isnan(counts)])
    for value, (low, high) in zip(as_list("tokens", selector), token_spans(selector), strict=True):
        is_inside = (low <= counts) & (counts <= high)
        if not is_inside.any():
            near = sorted({*known[known < low][-1:], *known[known > high][:1]})
            advice = f"The nearest have {listing(f'{count:.0f}' for count in near)}."
            raise InputError(f"No checkpoint has {value} tokens. {advice if near else _NOT_KNOWN}")
        is_selected |= is_inside
    return is_selected


def _count(text: str) -> float:
    if not (found := _COUNT.fullmatch(text)):
        return math.inf
    return float(Decimal(found[1].replace("_", "")).scaleb(_POWERS[found[2].lower()]))
