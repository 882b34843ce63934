"""Write stored results as CSV, Parquet, NetCDF, Zarr or TensorBoard logs."""

import argparse
from pathlib import Path

from stepgrid import open_arrays, open_items, open_results
from stepgrid.cli import _flags
from stepgrid.errors import InputError
from stepgrid.results import FORMATS, export


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", required=True, type=Path, help="such as scores.csv or scores.nc")
    parser.add_argument("--format", choices=FORMATS.values(), help="default: from the name")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--items", action="store_true", help="a row for each item, not each cell")
    instead.add_argument("--arrays", action="store_true", help="the arrays of one --task, as NetCDF or Zarr")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export")


def run(arguments: argparse.Namespace) -> int:
    selection = _flags.selection_from(arguments)
    if arguments.arrays:
        if len(selection.pop("task", ())) != 1:
            raise InputError("Arrays are exported one task at a time. Name one with --task.")
        data = open_arrays(arguments.results, arguments.task[0], **selection)
    else:
        data = (open_items if arguments.items else open_results)(arguments.results, **selection)
    export(data, arguments.output, arguments.format, overwrite=arguments.overwrite)
    print(f"Wrote {arguments.output}")
    return 0
