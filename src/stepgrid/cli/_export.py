"""Write stored results as CSV, Parquet, NetCDF, Zarr or TensorBoard logs."""

import argparse
from pathlib import Path

from stepgrid import open_items, open_results
from stepgrid.cli import _flags
from stepgrid.results import FORMATS, export


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--output", required=True, type=Path, help="such as scores.csv or scores.nc")
    parser.add_argument("--format", choices=FORMATS.values(), help="default: from the name")
    parser.add_argument("--items", action="store_true", help="a row for each item, not each cell")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export")


def run(arguments: argparse.Namespace) -> int:
    read = open_items if arguments.items else open_results
    data = read(arguments.results, **_flags.selection_from(arguments))
    export(data, arguments.output, arguments.format, overwrite=arguments.overwrite)
    print(f"Wrote {arguments.output}")
    return 0
