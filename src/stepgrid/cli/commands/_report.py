"""Write one self-contained HTML page of curves, arrays, emergence, failures, warnings and settings."""

import argparse
import warnings
from pathlib import Path

from stepgrid.analysis import render
from stepgrid.cli import _flags
from stepgrid.errors import StepgridWarning
from stepgrid.store import Folder, arrays_by_task, open_results


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", type=Path, default=Path("report.html"), help="default: report.html")


def run(arguments: argparse.Namespace) -> int:
    _flags.draw_without_a_screen()
    selection = _flags.selection_from(arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StepgridWarning)
        dataset = open_results(arguments.results, **selection)
        arrays = arrays_by_task(arguments.results, **selection)
    notes = list(
        dict.fromkeys(str(warning.message) for warning in caught if warning.category is StepgridWarning)
    )
    title = Path(Folder(arguments.results).name).absolute().name
    page = render(dataset, title, notes, arrays)
    Folder(arguments.output.parent).write(arguments.output.name, page.encode())
    print(f"Wrote {arguments.output}")
    return 0
