"""List the suites, a grid's checkpoints, or the tasks."""

import argparse
from collections.abc import Sequence

from stepgrid import harness
from stepgrid._support import counted, installed_plugins
from stepgrid.checkpoints import suite_names
from stepgrid.cli import _grids, _tables
from stepgrid.labels import UNNAMED
from stepgrid.suites import SUITES, Series


def add_flags(parser: argparse.ArgumentParser) -> None:
    _grids.add_flags(parser, optional=True)
    parser.add_argument("pattern", nargs="?", help="after the word `tasks`: part of a name")
    parser.add_argument("--include-path", nargs="+", metavar="FOLDER", help="more YAML tasks")


def run(arguments: argparse.Namespace) -> int:
    if arguments.grid in (None, "suites"):
        _suites()
    elif arguments.grid == "tasks":
        _tasks(arguments)
    else:
        frame = (
            _grids.named_by_flags(arguments).build().to_frame()[["source", "family", "size", "seed", "step"]]
        )
        frame["size"] = frame["size"].replace(UNNAMED, "-")
        print(_tables.aligned([list(frame), *frame.astype(str).values.tolist()], left=3))
        print(f"\n{counted(len(frame), 'checkpoint')}")
    return 0


def _suites() -> None:
    rows = [[family, _sizes(series), _seeds(series), _steps(series)] for family, series in SUITES.items()]
    rows += [[name, "from an installed package", "", ""] for name in suite_names() if name not in SUITES]
    print(_tables.aligned([["suite", "sizes", "seeds", "steps"], *rows], left=4))
    print("\n`stepgrid list SUITE` shows its checkpoints, and `stepgrid list tasks [TEXT]` the tasks.")


def _sizes(series: Sequence[Series]) -> str:
    return " ".join(dict.fromkeys(row.size.replace(UNNAMED, "-") for row in series))


def _seeds(series: Sequence[Series]) -> str:
    """Some come from the hub's branches, as the steps do."""
    seeds = sorted({seed for row in series if "<seed>" not in row.revision for seed in row.seeds})
    return f"{seeds[0]}-{seeds[-1]}" if len(seeds) > 5 else " ".join(map(str, seeds))


def _steps(series: Sequence[Series]) -> str:
    counts = sorted({len(row.steps) for row in series if row.steps})
    if not counts:
        return "from the hub"
    return str(counts[0]) if len(counts) == 1 else f"{counts[0]}-{counts[-1]}"


def _tasks(arguments: argparse.Namespace) -> None:
    options = harness.HarnessOptions.checked({"include_path": arguments.include_path})
    kinds = dict.fromkeys(installed_plugins("measures"), "added")
    for name, entry in harness.Catalogue(options).entries.items():
        kinds[str(name)] = entry.kind.name.lower().removeprefix("py_")
    for name in sorted(kinds):
        if (arguments.pattern or "") in name:
            print(f"{kinds[name]:<6}{name}")
