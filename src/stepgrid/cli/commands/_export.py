"""Write stored results as CSV, Parquet, NetCDF, Zarr, a LaTeX or Markdown table, or to TensorBoard or W&B."""

import argparse
from pathlib import Path

from stepgrid import analysis
from stepgrid._support import counted, warn
from stepgrid.cli import _flags
from stepgrid.errors import ExistsError, InputError
from stepgrid.interop import FORMATS, export, send
from stepgrid.results import TensorBoardLogs, Tracker, WandbRuns
from stepgrid.store import open_arrays, open_items

_TABLES = {".tex": "latex", ".md": "markdown"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument(
        "--output",
        required=True,
        type=Path,
        help="such as scores.csv, scores.nc or table.tex, or a W&B project",
    )
    parser.add_argument(
        "--format", choices=[*FORMATS.values(), *_TABLES.values(), "wandb"], help="default: from the name"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--items", action="store_true", help="a row for each item, not each cell")
    instead.add_argument("--arrays", action="store_true", help="the arrays of one --task, as NetCDF or Zarr")
    parser.add_argument("--text", action="store_true", help="with --items, their prompts and own columns too")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    _flags.add_group(parser)
    tables = parser.add_argument_group("LaTeX and Markdown", "They show each model's last step, or --step.")
    tables.add_argument("--metric", **_flags.SEVERAL, help="default: each task's main one")
    tables.add_argument("--digits", type=int, help="after the decimal point")
    tables.add_argument("--percent", action="store_true", help="multiply shares, such as acc, by 100")
    tables.add_argument("--transpose", action="store_true", help="a row for each model, not each task")


def run(arguments: argparse.Namespace) -> int:
    selection = _flags.selection_from(arguments)
    if arguments.text and not arguments.items:
        raise InputError("--text adds to the rows of --items. Give that too.")
    form = arguments.format or _TABLES.get(arguments.output.suffix.lower())
    if (arguments.items or arguments.arrays) and (arguments.group or form in _TABLES.values()):
        raise InputError("Groups and tables are of metrics. Leave out --items and --arrays.")
    if form in _TABLES.values():
        return _write_table(arguments, is_latex=form == "latex")
    if arguments.metric or arguments.percent or arguments.transpose or arguments.digits is not None:
        raise InputError(
            "--metric, --digits, --percent and --transpose are for tables. End the name in .tex or .md."
        )
    if arguments.arrays:
        if len(selection.pop("task", ())) != 1:
            raise InputError("Arrays are exported one task at a time. Name one with --task.")
        data = open_arrays(arguments.results, arguments.task[0], **selection)
    elif arguments.items:
        data = open_items(arguments.results, text=arguments.text, **selection)
    else:
        data = _flags.dataset_from(arguments)
    if tracker := _tracker(arguments):
        print(f"Wrote {arguments.output}, with {counted(send(data, tracker), 'new value')}.")
        has_all_steps = not {"step", "tokens"} & set(selection)
        if has_all_steps and isinstance(tracker, TensorBoardLogs) and tracker.n_others:
            warn(
                f"{arguments.output} also shows {counted(tracker.n_others, 'value')} that these results no "
                "longer have. To write it afresh, give --overwrite."
            )
    else:
        export(data, arguments.output, arguments.format, overwrite=arguments.overwrite)
        print(f"Wrote {arguments.output}")
    return 0


def _write_table(arguments: argparse.Namespace, *, is_latex: bool) -> int:
    if arguments.output.exists() and not arguments.overwrite:
        raise ExistsError(f"{arguments.output} exists. Choose another name, or give --overwrite.")
    dataset = _flags.dataset_from(arguments)
    metrics = _flags.metrics_in(arguments.metric or [], dataset) or None
    options = _flags.given(arguments, ["digits", "percent", "transpose"])
    options |= {name: dataset[name].values for name in _flags.given(arguments, ["task", "step"])}
    table = analysis.table(dataset, metrics, **options)
    (table.to_latex if is_latex else table.to_markdown)(arguments.output)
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
