"""Print stored results, even while a sweep runs."""

import argparse

from stepgrid import open_results
from stepgrid.cli import _flags, _tables


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--metric", nargs="+", action="extend", help="default: each task's main one")
    parser.add_argument("--members", action="store_true", help="also the tasks within groups")


def run(arguments: argparse.Namespace) -> int:
    dataset = open_results(arguments.results, **_flags.selection_from(arguments))
    _tables.show(dataset, arguments.metric, members=arguments.members or bool(arguments.task))
    return 0
