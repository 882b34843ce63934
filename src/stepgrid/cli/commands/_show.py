"""Print stored results, even while a sweep runs."""

import argparse
import json
from typing import Any

import pandas as pd

from stepgrid import store
from stepgrid._support import counted, listing, named_steps, printable
from stepgrid.cli import _flags, _tables
from stepgrid.errors import InputError
from stepgrid.labels import model_name
from stepgrid.store import open_items, open_results

_OF_A_PROMPT = ["family", "size", "task", "prompt", "rendered_prompt", "choices"]


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_selection(parser)
    parser.add_argument("--metric", **_flags.SEVERAL, help="default: each task's main one")
    parser.add_argument("--members", action="store_true", help="also the tasks within groups")
    parser.add_argument(
        "--provenance", action="store_true", help="instead, the commands and code that made them"
    )
    parser.add_argument(
        "--prompt", nargs="?", const=0, type=int, metavar="ITEM", help="instead, an item as the model saw it"
    )


def run(arguments: argparse.Namespace) -> int:
    selection = _flags.selection_from(arguments)
    if arguments.provenance:
        cells = store.provenance(arguments.results, **selection)
        for _, of_sweep in cells.groupby([cells[name].fillna("") for name in ("started", "command", "call")]):
            print("\n".join(map(printable, _describe_sweep(of_sweep))), end="\n\n")
    elif arguments.prompt is not None:
        _show_prompts(
            open_items(arguments.results, text=True, **{"step": "last"} | selection), arguments.prompt
        )
    else:
        dataset = open_results(arguments.results, **selection)
        _tables.show(dataset, arguments.metric, members=arguments.members or bool(arguments.task))
    return 0


def _show_prompts(items: Any, doc_id: int) -> None:
    """Once for each task, unless models' chat templates differ."""
    rows = items[items["doc_id"] == doc_id].compute().reindex(columns=_OF_A_PROMPT)
    rows["prompt"] = rows["rendered_prompt"].astype(object).fillna(rows["prompt"])
    if (rows := rows.dropna(subset="prompt")).empty:
        raise InputError(f"No selected task has a prompt for item {doc_id}. Name another item or task.")
    for row in rows.drop_duplicates(["task", "prompt"]).itertuples():
        print(printable(f"--- {row.task}, item {doc_id}, as {model_name(row.family, row.size)} saw it"))
        print("\n".join(map(printable, row.prompt.split("\n"))))
        for number, choice in enumerate(row.choices if isinstance(row.choices, list) else ()):
            print(f"--- choice {number}: {choice!r}")


def _describe_sweep(cells: pd.DataFrame) -> list[str]:
    def distinct(name: str) -> str:
        return listing(filter(None, cells[name].unique()), 4)

    first = cells.iloc[0]
    software = (json.loads(text).items() for text in cells["software"].unique() if text)
    facts = {
        "weights": distinct("source"),
        "version": distinct("version"),
        "task": listing(dict.fromkeys(cells["definition"].dropna()), 12),
        "files": listing(
            dict.fromkeys(f"{file} ({state[:12]})" for own in cells["inputs"] for file, state in own.items())
        ),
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
