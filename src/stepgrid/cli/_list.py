"""List the built-in suites, a grid's checkpoints, or the tasks."""

import argparse

from stepgrid import harness
from stepgrid._support import counted
from stepgrid.cli import _flags, _tables
from stepgrid.suites import SUITES


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_grid(parser, optional=True)
    parser.add_argument("pattern", nargs="?", help="after the word `tasks`: part of a name")
    parser.add_argument("--include-path", nargs="+", metavar="FOLDER", help="more YAML tasks")


def run(arguments: argparse.Namespace) -> int:
    if arguments.grid in (None, "suites"):
        _suites()
    elif arguments.grid == "tasks":
        _tasks(arguments)
    else:
        frame = _flags.grid_from(arguments).to_frame()[["source", "family", "size", "seed", "step"]]
        print(_tables.aligned([list(frame), *frame.astype(str).values.tolist()], left=3))
        print(f"\n{counted(len(frame), 'checkpoint')}")
    return 0


def _suites() -> None:
    rows = [["suite", "sizes", "seeds", "steps"]]
    for family, series in SUITES.items():
        seeds = sorted({seed for row in series for seed in row.seeds})
        counts = sorted({len(row.steps) for row in series if row.steps})
        rows.append(
            [
                family,
                " ".join(dict.fromkeys(row.size for row in series)),
                f"{seeds[0]}-{seeds[-1]}" if len(seeds) > 5 else " ".join(map(str, seeds)) if counts else "",
                "-".join(map(str, dict.fromkeys(counts[:1] + counts[-1:]))) or "from the hub",
            ]
        )
    print(_tables.aligned(rows, left=4))
    print("\n`stepgrid list SUITE` shows its checkpoints, and `stepgrid list tasks [TEXT]` the tasks.")


def _tasks(arguments: argparse.Namespace) -> None:
    entries = harness.Catalogue(
        harness.HarnessOptions.checked({"include_path": arguments.include_path})
    ).entries
    for name in sorted(map(str, entries)):
        if (arguments.pattern or "") in name:
            print(f"{entries[name].kind.name.lower().removeprefix('py_'):<6}{name}")
