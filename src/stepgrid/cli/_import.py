"""Add lm-eval result files, or a CSV or TSV of scores, or other results folders, to a results folder."""

import argparse
from pathlib import Path

import pandas as pd

from stepgrid._support import counted
from stepgrid.cli._store import merge_and_report
from stepgrid.corpora import checked_encoding, existing, format_of, read_table
from stepgrid.results import Folder, Store, describe_call, import_into, stores_under


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", help="result files, folders of them, or tables with a column `step`"
    )
    parser.add_argument("--output", "--output-dir", required=True, help="the results folder")
    parser.add_argument("--template", help="the end of their paths, such as '{family}/{size}/{step}.json'")
    parser.add_argument("--encoding", help="of a table, such as cp1250 (default: detected)")


def run(arguments: argparse.Namespace) -> int:
    store = Store(arguments.output)
    tables = {
        path: _read_scores(path, arguments.encoding)
        for path in arguments.paths
        if format_of(Path(path)) in (".csv", ".tsv")
    }
    files = [path for path in arguments.paths if path not in tables]
    stores = [str(found) for path in files for found in stores_under(Path(path).expanduser())]
    stores = [found for found in stores if Folder(found).address != store.folder.address]
    call = describe_call("import", command=arguments.typed)
    added, known = import_into(store, files, arguments.template, tables, call, stores=list(map(Path, stores)))
    if added or known or not stores:
        print(f"Imported {counted(added, 'cell')} into {store.folder.name}; {known:,} were there already.")
    return merge_and_report(stores, arguments.output) if stores else 0


def _read_scores(path: str, encoding: str | None) -> pd.DataFrame:
    table = read_table(existing(path), lambda names: "step" in names, checked_encoding(encoding))
    return table.to_frame().set_axis(table.numbers)
