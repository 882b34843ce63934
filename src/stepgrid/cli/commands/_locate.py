"""Find the step at which each run crosses a level, scoring as few checkpoints as it takes."""

import argparse
import math

import xarray as xr

from stepgrid._support import printable
from stepgrid.cli import _sweep_flags, _tables
from stepgrid.cli._study import study_from
from stepgrid.cli._sweep_flags import run_where_asked
from stepgrid.labels import run_name
from stepgrid.results import RUN
from stepgrid.sweep import Search

_OF_THE_LEVEL = ("threshold", "fraction", "chance", "higher_is_better")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the level", "It is assumed that each run crosses it once.").add_argument
    add("--metric", required=True, help="such as acc")
    add("--threshold", type=float, help="a fixed level")
    add(
        "--fraction",
        type=float,
        default=0.5,
        help="or else this much of the way from chance to the best (0.5)",
    )
    add("--chance", type=float, help="default: the task's, or else the first value")
    add("--higher-is-better", action=argparse.BooleanOptionalAction, help="default: as the task says")
    _sweep_flags.add_flags(parser)
    _sweep_flags.keep_help_brief(parser, "--metric", "--threshold", "--fraction")


def run(arguments: argparse.Namespace) -> int:
    with study_from(arguments) as study:
        options = study.options | {name: getattr(arguments, name) for name in _OF_THE_LEVEL}
        output = study.values.get("output_dir")
        search = Search(
            study.grid(), study.tasks, arguments.metric, output, command=arguments.typed, **options
        )
        _show(run_where_asked(search, study.values, verbose="verbose" in arguments))
    return int(search.has_failures)


def _show(found: xr.Dataset) -> None:
    rows = [["run", "last short of it", "first past it", "level", "newly scored"]]
    for run, row in found.to_dataframe(RUN).dropna(subset="level").iterrows():
        before = "-" if math.isnan(row["before"]) else f"{row['before']:.0f}"
        step = "never" if math.isnan(row["step"]) else f"{row['step']:.0f}"
        level, n_scored = f"{row['level']:.5g}", f"{row['n_scored']:.0f}"
        rows.append([printable(run_name(*run)), before, step, level, n_scored])
    print(f"\n{_tables.aligned(rows, left=1)}")
    print("\nThis assumes that each run crosses its level once.")
