"""Write one self-contained HTML page of curves, arrays, emergence, failures, warnings and settings."""

import argparse
import warnings
from pathlib import Path

from stepgrid.cli import _flags
from stepgrid.errors import StepgridWarning
from stepgrid.store import Folder, arrays_by_task, open_results


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", type=Path, default=Path("report.html"), help="default: report.html")


def run(arguments: argparse.Namespace) -> int:
    import matplotlib

    from stepgrid.analysis import render

    matplotlib.use("agg")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StepgridWarning)
        dataset = open_results(arguments.results, **_flags.selection_from(arguments))
        arrays = arrays_by_task(arguments.results, **_flags.selection_from(arguments))
    notes = list(dict.fromkeys(str(own.message) for own in caught if own.category is StepgridWarning))
    title = Path(Folder(arguments.results).name).absolute().name
    Folder(arguments.output.parent).write(
        arguments.output.name, render(dataset, title, notes, arrays).encode()
    )
    print(f"Wrote {arguments.output}")
    return 0
