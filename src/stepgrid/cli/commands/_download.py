"""Fill the hub cache, for a sweep on machines with no internet (HF_HUB_OFFLINE=1)."""

import argparse
import sys

from tqdm import tqdm

from stepgrid._support import counted
from stepgrid.checkpoints import specs_of
from stepgrid.cli import _flags, _grids
from stepgrid.cli._tasks import names_in
from stepgrid.sweep import cache_datasets, download


def add_flags(parser: argparse.ArgumentParser) -> None:
    _grids.add_flags(parser)
    parser.add_argument("--tasks", **_flags.SEVERAL, help="also cache these tasks' datasets")


def run(arguments: argparse.Namespace) -> int:
    from huggingface_hub import constants

    specs = specs_of(_grids.named_by_flags(arguments).build())
    if arguments.tasks:
        cache_datasets(names_in(arguments.tasks))
    failures = 0
    for _, error in tqdm(download(specs), total=len(specs), unit="checkpoint", disable=None):
        if error:
            failures += 1
            tqdm.write(f"failed: {error}", file=sys.stderr)
    print(
        f"{len(specs) - failures:,} of {counted(len(specs), 'checkpoint')} ready in {constants.HF_HUB_CACHE}."
    )
    return int(failures > 0)
