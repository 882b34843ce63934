"""Add lm-eval's result files, tables of scores, training logs or other results to a results folder."""

import argparse
import re
from pathlib import Path
from typing import Any

import pandas as pd

from stepgrid._support import counted
from stepgrid.cli._flags import flag_of, given
from stepgrid.cli.commands._store import merge_and_report
from stepgrid.corpora import checked_encoding, existing, read_table, suffix_of
from stepgrid.errors import InputError
from stepgrid.interop import add_logs, import_into, is_log_file
from stepgrid.labels import RunTemplate
from stepgrid.store import Folder, Store, describe_call, stores_under

_OF_LOGS = ("task", "family", "size", "seed", "tokens_per_step")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        help="lm-eval's files or folders; tables with a column `step`; training runs, or a template",
    )
    parser.add_argument("--output", "--output-dir", required=True, help="the results folder")
    parser.add_argument("--template", help="the end of their paths, such as '{family}/{size}/{step}.json'")
    parser.add_argument("--encoding", help="of a table, such as cp1250 (default: detected)")
    logs = parser.add_argument_group(
        "training logs", "By default, a run gets the labels under which its checkpoints are stored."
    )
    logs.add_argument(
        "--logs", action="store_true", help="read only trainer_state.json and TensorBoard's files"
    )
    logs.add_argument("--task", help="the log's label (default: training)")
    logs.add_argument("--family")
    logs.add_argument("--size")
    logs.add_argument("--seed", type=int)
    logs.add_argument("--tokens-per-step", type=float, metavar="N")


def run(arguments: argparse.Namespace) -> int:
    store, call = Store(arguments.output), describe_call("import", command=arguments.typed)
    logs = [path for path in arguments.paths if arguments.logs or _holds_only_logs(path)]
    options = given(arguments, _OF_LOGS)
    if options and not logs:
        stray = flag_of(next(iter(options)))
        raise InputError(f"{stray} applies only to training logs. To read those, add --logs.")
    if logs:
        labels = {name: options.pop(name, None) for name in ("family", "size", "seed")}
        added = add_logs(store, logs, call, labels=labels, **options)
        print(f"Imported {counted(added, 'new step')} of training logs into {store.folder.name}.")
    others = [path for path in arguments.paths if path not in logs]
    return _import_results(others, store, call, arguments) if others else 0


def _holds_only_logs(name: str) -> bool:
    """A folder that also has lm-eval's files or stored results gives those."""
    template = RunTemplate(name)
    if template.root.is_file() or not template.is_plain:
        return is_log_file(template.root) or not template.is_plain
    files = [path for path in template.root.rglob("*") if path.is_file()]
    return (
        any(map(is_log_file, files))
        and not stores_under(template.root)
        and not any(map(_may_be_lm_evals, files))
    )


def _may_be_lm_evals(path: Path) -> bool:
    return path.suffix == ".json" and re.search(rb'"results"\s*:\s*\{', path.read_bytes()) is not None


def _import_results(
    paths: list[str], store: Store, call: dict[str, Any], arguments: argparse.Namespace
) -> int:
    tables = {
        path: _read_scores(path, arguments.encoding)
        for path in paths
        if suffix_of(Path(path)) in (".csv", ".tsv")
    }
    files = [path for path in paths if path not in tables]
    stores = [str(found) for path in files for found in stores_under(Path(path).expanduser())]
    stores = [found for found in stores if Folder(found).address != store.folder.address]
    added, known = import_into(store, files, arguments.template, tables, call, stores=list(map(Path, stores)))
    if added or known or not stores:
        print(f"Imported {counted(added, 'cell')} into {store.folder.name}; {known:,} were there already.")
    return merge_and_report(stores, arguments.output) if stores else 0


def _read_scores(path: str, encoding: str | None) -> pd.DataFrame:
    table = read_table(existing(path), lambda names: "step" in names, checked_encoding(encoding))
    frame = table.to_frame().set_axis(table.numbers)
    frame.attrs["may_group_with_points"] = table.may_group_with_points
    return frame
