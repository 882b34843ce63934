"""Add existing lm-eval result files to a results folder."""

import argparse

from stepgrid._support import counted
from stepgrid.results import Store, import_into


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", help="result files, or folders of them")
    parser.add_argument("--output", "--output-dir", required=True, help="the results folder")
    parser.add_argument("--template", help="the end of their paths, such as '{family}/{size}/{step}.json'")


def run(arguments: argparse.Namespace) -> int:
    store = Store(arguments.output)
    added, known = import_into(store, arguments.paths, arguments.template)
    print(f"Imported {counted(added, 'cell')} into {store.folder.name}; {known:,} were there already.")
    return 0
