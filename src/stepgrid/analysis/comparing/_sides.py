"""Which cells are compared with which: from two selections to pairs of models, each with its seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from stepgrid._support import listing, warn
from stepgrid.analysis.items import Key
from stepgrid.errors import InputError
from stepgrid.labels import (
    KnownByLabels,
    comparable,
    family_label,
    hyperparameter_named,
    hyperparameter_names,
    means_last,
    model_name,
    plain_label,
    select,
    split_family,
)

_OF_ANY_FAMILY = {"size", "seed", "step"}


@dataclass(frozen=True)
class Side:
    """One model at one step, on one task."""

    family: str
    size: str
    step: int
    task: str
    seeds: tuple[int, ...]
    left_out: tuple[int, ...] = ()  # Its seeds that have scores only at other steps.

    @property
    def cells(self) -> list[Key]:
        return [(self.family, self.size, seed, self.step, self.task) for seed in self.seeds]


@dataclass(frozen=True)
class Pair:
    a: Side
    b: Side
    labels: Mapping[str, Any]  # Those that the selections left open.
    shares_seeds: bool  # Whether each seed is compared with itself.

    @classmethod
    def of(cls, a: Side, b: Side, labels: Mapping[str, Any], pair_seeds: bool | None = None) -> "Pair":
        """Pairing is sound whatever the seeds are. It is the stronger test where they are the same runs."""
        shared = tuple(seed for seed in a.seeds if seed in b.seeds)
        if pair_seeds and not shared:
            raise InputError(f"{a.family} and {b.family} have no seed in common. Do not ask to pair seeds.")
        if not (shared and (_are_same_runs(a, b) if pair_seeds is None else pair_seeds)):
            return cls(a, b, labels, shares_seeds=False)
        a, b = (
            replace(side, seeds=shared, left_out=tuple(sorted({*side.left_out, *side.seeds} - {*shared})))
            for side in (a, b)
        )
        return cls(a, b, labels, shares_seeds=True)


def _are_same_runs(a: Side, b: Side) -> bool:
    """As at two steps, or with and without a transform, which adds to a family's label.

    So may a hyperparameter of other runs. Pairing those is sound too, so long as it loses no seed.
    """
    (name, of_a), (other_name, of_b) = split_family(a.family), split_family(b.family)
    one_extends_the_other = of_a.items() <= of_b.items() or of_b.items() <= of_a.items()
    may_be_transformed = name == other_name and one_extends_the_other and a.seeds == b.seeds
    return a.size == b.size and (a.family == b.family or may_be_transformed)


def pairs_of(
    cells: Sequence[Key], a: Mapping[str, Any], b: Mapping[str, Any], pair_seeds: bool | None
) -> list[Pair]:
    """A pair for each combination of the labels that both leave open, apart from the seed."""
    _check(a, b)
    try:
        of_a, of_b = (_with_open_labels(_sides(cells, selection), selection) for selection in (a, b))
    except InputError as error:
        raise InputError(f"{error} So a and b have no items in common.") from None
    in_both = [name for name in of_a[0][1] if name in of_b[0][1]]

    def place(labels: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(comparable(labels[name]) if name.startswith("[") else labels[name] for name in in_both)

    by_place = defaultdict(list)
    for side, labels in of_b:
        by_place[place(labels)].append((side, labels))
    pairs = [
        Pair.of(one, other, _columns(others | labels), pair_seeds)
        for one, labels in of_a
        for other, others in by_place[place(labels)]
        if set(one.cells).isdisjoint(other.cells)
    ]
    _check_tasks([side for side, _ in of_a], [side for side, _ in of_b], pairs)
    _warn_of_unmatched([side for side, _ in [*of_a, *of_b]], pairs)
    return pairs


def _check(a: Any, b: Any) -> None:
    if not (isinstance(a, Mapping) and isinstance(b, Mapping) and a and b):
        raise InputError("a and b must each be a dict of labels, such as {'lr': 3e-4} or {'step': 1000}.")
    if "task" in a or "task" in b:
        raise InputError(
            "Both sides must have the same task and settings, so a and b cannot name one. Select it when you "
            "open the results."
        )
    kinds = [{name if name in _OF_ANY_FAMILY else "family" for name in side} for side in (a, b)]
    if kinds[0] != kinds[1] or repr(sorted(a.items())) == repr(sorted(b.items())):
        raise InputError(
            "a and b must give different values to the same labels, among family or its hyperparameters, "
            "size, seed and step."
        )


def _sides(cells: Sequence[Key], selection: Mapping[str, Any]) -> list[Side]:
    labels = {name: value for name, value in selection.items() if name in ("family", "size", "seed")}
    hyperparameters = {
        name: value for name, value in selection.items() if name not in ("family", *_OF_ANY_FAMILY)
    }
    checkpoints = list(map(KnownByLabels, dict.fromkeys(cell[:4] for cell in cells)))
    chosen = select(checkpoints, **labels, hyperparameters=hyperparameters)
    runs = {checkpoint.labels[:3] for checkpoint in chosen}
    sides = sides_of(cell for cell in cells if cell[:3] in runs)
    if means_last(selection.get("step")):
        return _at_last_steps(sides)
    steps = {checkpoint.labels[3] for checkpoint in select(chosen, step=selection.get("step"))}
    return [side for side in sides if side.step in steps]


def sides_of(cells: Iterable[Key]) -> list[Side]:
    seeds: dict[Key, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for family, size, seed, step, task in cells:
        seeds[family, size, task][step].append(seed)
    sides = []
    for (family, size, task), by_step in seeds.items():
        everywhere = set().union(*by_step.values())
        for step, here in by_step.items():
            sides.append(
                Side(family, size, step, task, tuple(here), tuple(sorted(everywhere.difference(here))))
            )
    return sorted(sides, key=lambda side: (side.family, side.size, side.step, side.task))


def _at_last_steps(sides: Sequence[Side]) -> list[Side]:
    """For each model and task, the last step that at least half of its seeds have reached."""
    ranked = sorted(sides, key=lambda side: (len(side.seeds) >= len(side.left_out), side.step))
    return list({(side.family, side.size, side.task): side for side in ranked}.values())


def _with_open_labels(sides: list[Side], selection: Mapping[str, Any]) -> list[tuple[Side, dict[str, Any]]]:
    """A hyperparameter's name is in brackets, since it may also be that of a label."""
    families = list(dict.fromkeys(side.family for side in sides))
    named = {hyperparameter_named(name, families) for name in selection if name not in _OF_ANY_FAMILY}
    is_exact = "family" in selection and len(families) == 1
    open_hyperparameters = (
        [] if is_exact else [name for name in hyperparameter_names(families) if name not in named]
    )
    found = []
    for side in sides:
        name, values = split_family(side.family)
        labels = {"family": name, "size": side.size, "step": side.step, "task": side.task}
        labels = {name: value for name, value in labels.items() if name not in selection}
        found.append((side, labels | {f"[{name}]": values.get(name, "") for name in open_hyperparameters}))
    return found


def _columns(labels: Mapping[str, Any]) -> dict[str, Any]:
    """The family is what is left of its label, as in `runs[wd=0.1]` where learning rates are compared."""
    columns = {name: labels[name] for name in ("family", "size", "step", "task") if name in labels}
    hyperparameters = {name[1:-1]: value for name, value in labels.items() if name.startswith("[")}
    if "family" in labels or hyperparameters:
        given = {name: value for name, value in hyperparameters.items() if value}
        columns = {"family": ""} | columns | {"family": family_label(labels.get("family", ""), given)}
    return columns


def _check_tasks(of_a: Sequence[Side], of_b: Sequence[Side], pairs: Sequence[Pair]) -> None:
    tasks_a, tasks_b = ({side.task for side in sides} for sides in (of_a, of_b))
    comparable_names = set(map(plain_label, tasks_a & tasks_b))
    for one, other in product(sorted(tasks_a - tasks_b), sorted(tasks_b - tasks_a)):
        if plain_label(one) == plain_label(other) and plain_label(one) not in comparable_names:
            raise InputError(
                f"The two sides have unlike settings: a has {one}, and b has {other}. Evaluate both with the "
                "same, or select other tasks."
            )
    if not pairs:
        raise InputError(f"a and b have no items in common. {_why_none(of_a, of_b)}")
    if lonely := sorted(task for task in tasks_a ^ tasks_b if plain_label(task) not in comparable_names):
        warn(f"Only one side has scores for {listing(lonely)}, so that is not compared.")


def _warn_of_unmatched(sides: Sequence[Side], pairs: Sequence[Pair]) -> None:
    matched = {(side.family, side.size) for pair in pairs for side in (pair.a, pair.b)}
    tasks = {pair.a.task for pair in pairs}
    if lonely := sorted({(side.family, side.size) for side in sides if side.task in tasks} - matched):
        warn(f"The other side has nothing to compare with {listing(model_name(*each) for each in lonely)}.")


def _why_none(of_a: Sequence[Side], of_b: Sequence[Side]) -> str:
    for name in "task", "size", "step":
        one, other = (sorted({getattr(side, name) for side in sides}) for sides in (of_a, of_b))
        if set(one).isdisjoint(other):
            remedy = "Evaluate both on one task." if name == "task" else f"Name a {name} on each side."
            return f"a has the {name} {listing(one)}, and b has {listing(other)}. {remedy}"
    if {cell for side in of_a for cell in side.cells} & {cell for side in of_b for cell in side.cells}:
        return "They select the same cells. Give each side others."
    return "No two of their models agree in all other labels. Name a whole family on each side."
