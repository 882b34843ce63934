"""Check, compact or merge results folders, or drop or rename what they hold."""

import argparse

from stepgrid import store
from stepgrid._support import counted, printable
from stepgrid.cli import _flags, _tables
from stepgrid.results import checkpoint_name

_CONFLICTS_SHOWN = 50


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    parsers = {}
    for action in _check, _drop, _rename, _merge, _compact:
        name = action.__name__.lstrip("_")
        parsers[name] = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        parsers[name].set_defaults(action=action)
        _flags.add_verbose(parsers[name])
    for name in "check", "rename", "compact":
        parsers[name].add_argument("results", help="a results folder")

    _flags.add_selection(parsers["drop"])
    parsers["drop"].add_argument("--status", **_flags.SEVERAL, choices=["done", "failed", "pending"])
    parsers["drop"].add_argument("--yes", "-y", action="store_true", help="do not ask")

    old = parsers["rename"].add_mutually_exclusive_group(required=True)
    old.add_argument("--task", metavar="OLD")
    old.add_argument("--family", metavar="OLD")
    parsers["rename"].add_argument("--to", required=True, metavar="NEW")

    parsers["merge"].add_argument("sources", nargs="+", help="results folders, which are only read")
    parsers["merge"].add_argument("--into", "--output", required=True, help="a results folder, old or new")


def run(arguments: argparse.Namespace) -> int:
    return arguments.action(arguments)


def _check(arguments: argparse.Namespace) -> int:
    """Read every file against its checksum. The exit status is 1 if any has a fault."""
    faults = store.check(arguments.results)
    for file, fault in faults.itertuples(index=False):
        print(f"{fault}: {printable(file)}")
    if faults.empty:
        print("Every file is whole.")
    else:
        print(
            f"{counted(len(faults), 'fault')}. Running the sweeps again computes what was lost, where the "
            "checkpoints still exist. `stepgrid store compact` sets aside the files that no sweep needs."
        )
    return int(not faults.empty)


def _drop(arguments: argparse.Namespace) -> int:
    """Remove cells, after showing them and asking."""
    selection = _flags.selection_from(arguments)
    dropped = store.drop(arguments.results, status=arguments.status, yes=arguments.yes, **selection)
    print(f"Dropped {counted(len(dropped), 'cell')}.")
    return 0


def _rename(arguments: argparse.Namespace) -> int:
    """Give a task or a family another label. Nothing is computed again."""
    count = store.rename(arguments.results, to=arguments.to, task=arguments.task, family=arguments.family)
    how = f"--family {arguments.to}" if arguments.task is None else f"--tasks {arguments.to}=TASK"
    print(f"Renamed {counted(count, 'cell')}. To resume under that label, run with {printable(how)}.")
    return 0


def _merge(arguments: argparse.Namespace) -> int:
    """Add other stores' results to one. The exit status is 1 if they disagree on any cell."""
    return merge_and_report(arguments.sources, arguments.into)


def _compact(arguments: argparse.Namespace) -> int:
    """Pack the records, and delete files that no result needs."""
    fewer = store.compact(arguments.results)
    print(
        f"Compacted. The store has {counted(fewer, 'file')} fewer." if fewer > 0 else "The store is compact."
    )
    return 0


def merge_and_report(sources: list[str], into: str) -> int:
    conflicts = store.merge(sources, into)
    rows = [
        [printable(text) for text in (checkpoint_name(row), row.task, row.differs, row.hidden)]
        for row in conflicts.head(_CONFLICTS_SHOWN).itertuples()
    ]
    if rows:
        print(_tables.aligned([["checkpoint", "task", "differs in", "hidden result is from"], *rows], left=4))
    print(f"Merged {counted(len(sources), 'store')}, with {counted(len(conflicts), 'conflict')}.")
    return int(bool(rows))
