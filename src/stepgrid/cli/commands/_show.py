"""Print stored results, even while a sweep runs."""

import argparse
import json

import pandas as pd

from stepgrid import store
from stepgrid._support import counted, listing, named_steps, printable
from stepgrid.cli import _flags, _tables
from stepgrid.store import open_results


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--metric", **_flags.SEVERAL, help="default: each task's main one")
    parser.add_argument("--members", action="store_true", help="also the tasks within groups")
    parser.add_argument(
        "--provenance", action="store_true", help="instead, the commands and code that made them"
    )


def run(arguments: argparse.Namespace) -> int:
    selection = _flags.selection_from(arguments)
    if arguments.provenance:
        cells = store.provenance(arguments.results, **selection)
        for _, of_sweep in cells.groupby([cells[name].fillna("") for name in ("started", "command", "call")]):
            print("\n".join(map(printable, _describe_sweep(of_sweep))), end="\n\n")
    else:
        dataset = open_results(arguments.results, **selection)
        _tables.show(dataset, arguments.metric, members=arguments.members or bool(arguments.task))
    return 0


def _describe_sweep(cells: pd.DataFrame) -> list[str]:
    def distinct(name: str) -> str:
        return listing(filter(None, cells[name].unique()), 4)

    first = cells.iloc[0]
    software = (json.loads(text).items() for text in cells["software"].unique() if text)
    facts = {
        "weights": distinct("source"),
        "version": distinct("version"),
        "reference": distinct("reference"),
        "read": listing(dict.fromkeys(name for names in cells["reads"] for name in names)),
        "ran on": listing(filter(None, [distinct("host"), distinct("device")])),
        "software": "; ".join(listing(f"{name} {version}" for name, version in used) for used in software),
    }
    if pd.notna(first["started"]):
        options = {name: value for name, value in first["options"].items() if value is not None}
        facts = {
            "started": f"{first['started']}, by {first['user']}, in {first['folder']}",
            "command": first["command"],
            "call": first["call"],
            "options": listing((f"{name}={value!r}" for name, value in options.items()), 99),
        } | facts
    steps = named_steps(sorted(cells["step"].unique()))
    lines = [f"{counted(len(cells), 'cell')} of {distinct('task')}, for {distinct('family')} at {steps}"]
    lines += [f"  {name:<10}{text}" for name, text in facts.items() if text]
    definitions = {name: definition for code in cells["code"] for name, definition in code.items()}
    for name, definition in definitions.items():
        known = listing(f"{fact} {value}" for fact, value in definition.items() if value)
        lines.append(f"  {'code':<10}{name}: {known}")
    return lines
