"""Say which cells are done, failed, missing or out of date, and why. It exits with 1 unless all are done."""

import argparse
from collections.abc import Iterator

import pandas as pd

from stepgrid._support import counted, listing, named_steps, printable
from stepgrid.cli import _flags
from stepgrid.labels import run_name
from stepgrid.results import RUN, checkpoint_name
from stepgrid.sweep import status

_ORDER = ["done", "out of date", "failed", "missing"]


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--cells", action="store_true", help="a line for each cell, in place of the summary")


def run(arguments: argparse.Namespace) -> int:
    cells = status(arguments.results, **_flags.selection_from(arguments))
    cells["why"] = (cells["cause"] + ": " + cells["detail"]).str.removeprefix(": ")
    counts = cells["status"].value_counts()
    print(f"Cells: {listing(f'{counts[name]:,} {name}' for name in _ORDER if name in counts)}.")
    for line in _each_cell(cells) if arguments.cells else _summary(cells):
        print(printable(line))
    return int(set(counts.index) != {"done"})


def _each_cell(cells: pd.DataFrame) -> Iterator[str]:
    for cell in cells.itertuples():
        yield f"{checkpoint_name(cell)}  {cell.task}  {cell.status}  {cell.why}".rstrip()


def _summary(cells: pd.DataFrame) -> Iterator[str]:
    for name in _ORDER:
        for why, alike in cells[(cells["status"] == name) & (cells["why"] != "")].groupby("why"):
            runs = (run_name(*labels) for labels in alike[RUN].drop_duplicates().itertuples(index=False))
            steps = named_steps(sorted(set(alike["step"])))
            yield ""
            yield f"{counted(len(alike), 'cell')} {name} ({why})"
            yield f"  {listing(alike['task'].unique(), 3)}, for {listing(runs, 3)} at {steps}"
