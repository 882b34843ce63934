"""Draw learning curves, or a heat map of task by step."""

import argparse
import io
from pathlib import Path

from stepgrid import analysis, open_results
from stepgrid.cli import _flags
from stepgrid.errors import InputError
from stepgrid.results import Folder, main_metric


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", required=True, type=Path, help="such as curves.pdf, .png or .svg")
    parser.add_argument("--metric", help="default: the main one")
    parser.add_argument("--x", choices=["step", "tokens", "flops"], default="step")
    parser.add_argument("--kind", choices=["curves", "heatmap"], default="curves")


def run(arguments: argparse.Namespace) -> int:
    import matplotlib

    matplotlib.use("agg")
    dataset = open_results(arguments.results, **_flags.selection_from(arguments))
    metric = arguments.metric or main_metric(dataset, dataset["task"].values) or "acc"
    named = {"task": dataset["task"].values} if arguments.task else {}  # so members of groups too
    figure = analysis.plot(dataset, metric, x=arguments.x, kind=arguments.kind, **named)
    output, image = arguments.output, io.BytesIO()
    if (form := output.suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{output} is no known kind of image. End the name in .pdf, .png or .svg.")
    figure.savefig(image, format=form, dpi=200)
    Folder(output.parent).write(output.name, image.getvalue())
    print(f"Wrote {output}")
    return 0
