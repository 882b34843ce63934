"""Say whether A is better than B, over seeds and items."""

import argparse
from pathlib import Path
from typing import Any

from stepgrid import analysis
from stepgrid._support import printable
from stepgrid.cli import _flags
from stepgrid.errors import InputError
from stepgrid.labels import match_labels, means_last, plain_label
from stepgrid.results import group_members, members_by_group
from stepgrid.store import open_results


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    side: dict[str, Any] = _flags.SEVERAL | {"required": True, "metavar": "NAME=VALUE"}
    parser.add_argument("--a", **side, help="one side, such as lr=3e-4, family=mine or step=1000")
    parser.add_argument("--b", **side, help="the other; both are at their last step unless a step is named")
    parser.add_argument("--metric", help="default: each task's main one")
    parser.add_argument(
        "--cluster", metavar="FIELD", help="one that dependent items share, such as a passage"
    )
    parser.add_argument("--confidence", type=float, default=0.95, help="default: 0.95")
    parser.add_argument(
        "--pair-seeds", action=argparse.BooleanOptionalAction, help="compare each seed with itself"
    )
    parser.add_argument("--members", action="store_true", help="also the tasks within groups")
    parser.add_argument("--output", type=Path, help="also plot the differences, as .pdf, .png or .svg")


def run(arguments: argparse.Namespace) -> int:
    selection = _flags.selection_from(arguments)
    a, b = _side("--a", arguments.a), _side("--b", arguments.b)
    if means_last(selection.get("step", "last")) and "step" not in a and "step" not in b:
        selection.pop("step", None)
        a["step"] = b["step"] = "last"
    asked = selection.pop("task", None)  # A group's members have to be opened too.
    dataset = open_results(arguments.results, **selection)
    tasks = _tasks(dataset, asked, members=arguments.members)
    options = _flags.given(arguments, ["metric", "cluster", "confidence", "pair_seeds"])
    comparison = analysis.compare_results(dataset, tasks, a, b, **options)
    print("\n\n".join(map(printable, comparison["answer"])))
    if arguments.output:
        _flags.draw_without_a_screen()
        _flags.write_figure(analysis.plot_differences(comparison), arguments.output)
    return 0


def _side(flag: str, words: list[str]) -> dict[str, Any]:
    """A family's label may hold commas of its own."""
    if not all(name and equals for name, equals, _ in (word.partition("=") for word in words)):
        raise InputError(
            f"{flag} takes names and their values, as in lr=3e-4 or family=mine, not {' '.join(words)!r}."
        )
    values: dict[str, list[str]] = {}
    for name, _, value in (word.partition("=") for word in words):
        values.setdefault(name, []).extend([value] if "[" in value else value.split(","))
    return {name: given if len(given) > 1 else given[0] for name, given in values.items()}


def _tasks(dataset: Any, asked: list[str] | None, *, members: bool) -> list[str]:
    tasks = dataset["task"].values.tolist()
    if not asked:
        hidden = set() if members else group_members(dataset)
        return [task for task in tasks if task not in hidden]
    named = [task for task in tasks if plain_label(task) in asked]
    named += [
        task
        for name in asked
        if name not in map(plain_label, tasks)
        for task in match_labels("task", name, tasks)
    ]
    within = members_by_group(dataset) if members else {}
    return list(dict.fromkeys(task for label in named for task in [label, *within.get(label, ())]))
