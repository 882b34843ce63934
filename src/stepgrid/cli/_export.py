"""Write stored results as CSV, Parquet, NetCDF, Zarr, or to TensorBoard or W&B."""

import argparse
from pathlib import Path

from stepgrid import open_arrays, open_items, open_results
from stepgrid._support import counted
from stepgrid.cli import _flags
from stepgrid.errors import InputError
from stepgrid.results import FORMATS, TensorBoardLogs, Tracker, WandbRuns, export, send


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument(
        "--output", required=True, type=Path, help="such as scores.csv or scores.nc, or a W&B project"
    )
    parser.add_argument("--format", choices=[*FORMATS.values(), "wandb"], help="default: from the name")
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
    if tracker := _tracker(arguments):
        print(f"Wrote {arguments.output}, with {counted(send(data, tracker), 'new value')}.")
    else:
        export(data, arguments.output, arguments.format, overwrite=arguments.overwrite)
        print(f"Wrote {arguments.output}")
    return 0


def _tracker(arguments: argparse.Namespace) -> Tracker | None:
    """Trackers are added to, whereas a file is written whole."""
    if arguments.format in ("tensorboard", "wandb") and (arguments.items or arguments.arrays):
        raise InputError(f"{arguments.format} takes only metrics. Leave out --items and --arrays.")
    if arguments.format == "wandb":
        return WandbRuns(arguments.output.as_posix())
    is_added_to = arguments.format == "tensorboard" and not arguments.overwrite
    return TensorBoardLogs(arguments.output) if is_added_to else None
