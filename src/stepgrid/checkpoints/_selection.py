"""Picking checkpoints by their labels."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from stepgrid._support import as_list, listing, nearest, whole_number
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import InputError
from stepgrid.labels import match_hyperparameters, match_labels, match_tokens
from stepgrid.suites import MULTIBERTS_STEPS

Names = str | float | Iterable[str | float] | None
Numbers = int | Iterable[int] | None
Steps = int | str | Iterable[int | str] | None
Tokens = str | float | Iterable[str | float] | None

_RANGE = re.compile(r"(\d*)\.\.(\d*)")
_LOG_SPACED = re.compile(r"log:(\d+)|(\d+) log-spaced(?: steps)?")


def select(
    specs: Sequence[Spec],
    *,
    family: Names = None,
    size: Names = None,
    seed: Numbers = None,
    step: Steps = None,
    tokens: Tokens = None,
    hyperparameters: Mapping[str, Any] | None = None,
) -> list[Spec]:
    """Those that match, in the order asked for. Each value must match in at least one run."""
    if hyperparameters:
        families = set(match_hyperparameters(hyperparameters, list(dict.fromkeys(s.family for s in specs))))
        specs = [spec for spec in specs if spec.family in families]
    ranks = []
    for name, selector in {"family": family, "size": size, "seed": seed}.items():
        present = list(dict.fromkeys(getattr(spec, name) for spec in specs))
        values = present if selector is None else match_labels(name, selector, present)
        ranks.append({value: rank for rank, value in enumerate(values)})
        specs = [spec for spec in specs if getattr(spec, name) in ranks[-1]]
    runs = defaultdict(list)
    for spec in specs:
        runs[spec.run].append(spec)
    order = sorted(runs, key=lambda run: [rank[label] for rank, label in zip(ranks, run, strict=True)])
    if tokens is None:
        return _with_steps([runs[run] for run in order], step, lambda _: True)
    if not (
        chosen := _with_steps(
            [runs[run] for run in order], step, set(_with_tokens(specs, tokens)).__contains__
        )
    ):
        raise InputError(f"None of the steps {step} has {tokens} tokens. Widen either.")
    return chosen


def _with_steps(runs: list[list[Spec]], selector: Steps, has_tokens: Callable[[Spec], bool]) -> list[Spec]:
    """Log-spaced steps are spread over those that have the wanted tokens."""
    if selector is None:
        return [spec for run in runs for spec in run if has_tokens(spec)]
    chosen: list[dict[Spec, None]] = [{} for _ in runs]
    for rule in step_rules(selector):
        found = [
            _apply(rule, list(filter(has_tokens, run)) if isinstance(rule, str) else run) for run in runs
        ]
        if not any(found):
            steps = sorted({spec.step for run in runs for spec in run})
            what, near = (rule, rule) if isinstance(rule, int) else (f"in {rule}", None)
            raise InputError(f"There is no step {what}. {nearest(near, steps)}")
        for own, members in zip(chosen, found, strict=True):
            own |= dict.fromkeys(filter(has_tokens, members))
    return [spec for members in chosen for spec in members]


def _with_tokens(specs: Sequence[Spec], selector: Tokens) -> list[Spec]:
    if uncounted := [spec.name for spec in specs if spec.tokens is None]:
        raise InputError(
            f"The tokens of {listing(uncounted, 2)} are not known, so they cannot be selected by tokens. "
            "Give the grid tokens_per_step, or select by step."
        )
    return list(compress(specs, match_tokens(selector, [spec.tokens or 0 for spec in specs])))


def in_two_stages(selectors: Mapping[str, Any], tokens: Tokens) -> tuple[dict[str, Any], dict[str, Any]]:
    """The selectors to apply before a grid's tokens are counted, and those to apply after."""
    if tokens is None:
        return dict(selectors), {}
    return {**selectors, "step": None}, {"step": selectors.get("step"), "tokens": tokens}


def step_rules(selector: Steps) -> list[int | range | str]:
    """Each is one step, a range of steps, or text that asks for log-spaced ones."""
    rules: list[int | range | str] = []
    for value in [selector] if isinstance(selector, range) else as_list("step", selector):
        text = value.strip() if isinstance(value, str) else ""
        if isinstance(value, range) or _LOG_SPACED.fullmatch(text):
            rules.append(text or value)
        elif span := _RANGE.fullmatch(text):
            rules.append(range(int(span[1] or 0), int(span[2] or 2**62) + 1))
        elif text and not text.isdecimal():
            raise InputError(
                f"step must be a number, a range such as '1000..8000', or 'log:N' for N "
                f"log-spaced steps, not {value!r}."
            )
        else:
            rules.append(whole_number("step", value))
    return rules


def _apply(rule: int | range | str, run: Sequence[Spec]) -> list[Spec]:
    if isinstance(rule, int):
        return [spec for spec in run if rule in (spec.step, spec.short_step)]
    if isinstance(rule, range):
        is_short = _is_in_short_unit(rule, run)
        return [spec for spec in run if (spec.short_step if is_short else spec.step) in rule]
    count = whole_number("The number of log-spaced steps", re.findall(r"\d+", rule)[0], least=1)
    steps = log_spaced(sorted(spec.step for spec in run), count)
    return [spec for spec in run if spec.step in steps]


def _is_in_short_unit(rule: range, run: Sequence[Spec]) -> bool:
    """MultiBERTs' steps may be given in thousands, of which there are 2,000. The first true step is 20,000.

    So "..2000" is in thousands and "..10000" is not, whichever steps the grid has been narrowed to.
    """
    highest = max(rule[0], rule[-1]) if rule else 0
    unit = run[0].step_unit
    if unit == 1 or highest * unit <= MULTIBERTS_STEPS[-1]:
        return True
    # With a stride or a start of its own, a range that ends before the first true step can mean no other.
    return highest < MULTIBERTS_STEPS[1] and (rule.start > 0 or rule.step != 1)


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
