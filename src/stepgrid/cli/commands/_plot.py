"""Draw learning curves, a heat map of task by step, or an array by layer or head."""

import argparse
from pathlib import Path
from typing import Any

from stepgrid import analysis
from stepgrid._support import listing
from stepgrid.cli import _flags
from stepgrid.errors import InputError
from stepgrid.results import main_metric
from stepgrid.store import arrays_by_task, open_arrays

_DRAWING = ("x", "kind", "hue", "col", "xscale", "sharey", "width")


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", required=True, type=Path, help="such as curves.pdf, .png or .svg")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--metric", help="one or several, as in loss,acc (default: the main one)")
    what.add_argument("--array", help="an array to draw instead, such as induction or cka")
    parser.add_argument(
        "--at", **_flags.SEVERAL, metavar="DIM=LABELS", help="a part of it, such as layer=2,3"
    )
    parser.add_argument(
        "--x", default="step", help="step (the default), tokens, flops, params, or such as lr"
    )
    parser.add_argument("--xscale", choices=["log", "linear"], help="default: log, if the values suit it")
    parser.add_argument("--sharey", action="store_true", help="give all panels of a metric one y axis")
    parser.add_argument("--width", type=float, metavar="INCHES", help="as printed, such as 3.25 for a column")
    _flags.add_group(parser)
    parser.add_argument(
        "--kind", choices=["curves", "heatmap", "maps"], default="curves", help="default: curves"
    )
    parser.add_argument("--hue", metavar="NAME", help="what colours show: family, size or a hyperparameter")
    parser.add_argument("--col", metavar="NAME", help="likewise, what columns of panels show")


def run(arguments: argparse.Namespace) -> int:
    _flags.draw_without_a_screen()
    figure = _array_figure(arguments) if arguments.array else _metric_figure(arguments)
    _flags.write_figure(figure, arguments.output)
    return 0


def _metric_figure(arguments: argparse.Namespace) -> Any:
    if arguments.at:
        raise InputError("--at selects a part of an array. Name one with --array.")
    dataset = _flags.dataset_from(arguments)
    metric = arguments.metric or main_metric(dataset, dataset["task"].values)
    if not metric and (arrays := arrays_by_task(arguments.results, **_flags.selection_from(arguments))):
        raise InputError(f"These tasks have only arrays. Name one with --array: {_names_in(arrays)}.")
    metrics, options = _flags.metrics_in([metric or "acc"], dataset), _flags.given(arguments, _DRAWING)
    if arguments.task:  # A group's members are drawn only if they are named.
        options["task"] = dataset["task"].values
    return analysis.plot(dataset, metrics, **options)


def _array_figure(arguments: argparse.Namespace) -> Any:
    if arguments.group:
        raise InputError("--group pools metrics, and not arrays. Leave it out.")
    selection, name = _flags.selection_from(arguments), arguments.array
    by_task = arrays_by_task(arguments.results, **selection)
    tasks = [task for task, arrays in by_task.items() if name in arrays]
    tasks = [task for task in tasks if task in (arguments.task or ())] or tasks  # A plain label means itself.
    if not tasks:
        raise InputError(
            f"No selected task has an array {name!r}. There are: {_names_in(by_task) or 'none'}."
        )
    if len(tasks) > 1:
        raise InputError(f"{listing(tasks)} each have an array {name!r}. Choose one with --task.")
    parts: dict[str, Any] = _flags.lists_by_name("--at", arguments.at, "layer=2,3")
    # Opened alone, it also gives the warnings of mixed and suspect cells.
    arrays = open_arrays(arguments.results, **selection | {"task": tasks[0]})
    if unknown := [dim for dim in parts if dim not in arrays[name].dims]:
        raise InputError(f"{name} has no dimension {unknown[0]!r}. It has {listing(arrays[name].dims, 10)}.")
    return analysis.plot(arrays, name, **_flags.given(arguments, _DRAWING), **parts)


def _names_in(by_task: dict[str, Any]) -> str:
    return listing((f"{name} (of {task})" for task, arrays in by_task.items() for name in arrays), 20)
