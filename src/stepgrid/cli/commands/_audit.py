"""Look for duplicate, missing or changed files in a grid, downloading no weights."""

import argparse

from stepgrid._support import counted, printable
from stepgrid.checkpoints import audit
from stepgrid.cli import _grids, _tables
from stepgrid.labels import UNNAMED


def add_flags(parser: argparse.ArgumentParser) -> None:
    _grids.add_flags(parser)
    parser.epilog = "Exit status: 1 if there is any finding that is not expected."


def run(arguments: argparse.Namespace) -> int:
    grid = _grids.named_by_flags(arguments).build()
    findings = audit(grid)
    if len(findings):
        rows = findings.replace({"size": {UNNAMED: "-"}}).astype(str).map(printable).values.tolist()
        print(_tables.aligned([list(findings), *rows], left=6), end="\n\n")
    faults = int((findings["finding"] != "expected").sum())
    print(f"{counted(len(grid), 'checkpoint')}, {counted(faults, 'finding')} to look into.")
    return int(faults > 0)
