"""Write one self-contained HTML page of curves, emergence, failures, warnings and settings."""

import argparse
import warnings
from pathlib import Path

from stepgrid import StepgridWarning, open_results
from stepgrid.cli import _flags
from stepgrid.results import Folder


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", type=Path, default=Path("report.html"), help="default: report.html")


def run(arguments: argparse.Namespace) -> int:
    from stepgrid.analysis.private_api import render

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StepgridWarning)
        dataset = open_results(arguments.results, **_flags.selection_from(arguments))
    notes = [str(warning.message) for warning in caught if warning.category is StepgridWarning]
    title = Path(Folder(arguments.results).name).absolute().name
    Folder(arguments.output.parent).write(arguments.output.name, render(dataset, title, notes).encode())
    print(f"Wrote {arguments.output}")
    return 0
