"""Evaluate a grid of checkpoints, a live run or a study file, and print the learning curves."""

import argparse
from pathlib import Path

import pandas as pd

from stepgrid._support import counted, in_bytes, listing, printable, reason, warn
from stepgrid.cli import _flags, _sweep_flags, _tables
from stepgrid.cli._study import Study, study_from
from stepgrid.cli._sweep_flags import run_where_asked
from stepgrid.errors import InputError, NotFoundError
from stepgrid.interop import add_logs
from stepgrid.store import Store, describe_call
from stepgrid.sweep import Sweep, Watch, download_sizes

_ROWS_SHOWN = 20


def add_flags(parser: argparse.ArgumentParser) -> None:
    _sweep_flags.add_flags(parser)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be fetched and run")
    add = parser.add_argument_group("your own runs").add_argument
    add("--watch", action="store_true", help="score each checkpoint as the trainer completes it")
    add("--until-idle", type=float, metavar="SECONDS", help="stop watching once nothing is new for so long")
    add("--every", type=float, metavar="SECONDS", help="the longest time between looks (default: 30)")
    add("--hold-dir", metavar="FOLDER", help="where checkpoints wait to be scored (default: the output)")
    add("--tensorboard", metavar="FOLDER", help="also log each result there while watching")
    add("--wandb", metavar="PROJECT", help="also send each result there while watching")
    add("--logs", action="store_true", help="afterwards, import the training logs too")
    _sweep_flags.keep_help_brief(parser, "--dry-run", "--watch", "--until-idle", "--logs")


def run(arguments: argparse.Namespace) -> int:
    with study_from(arguments) as study:
        is_live, output = study.values.get("watch"), study.values.get("output_dir")
        if study.watch_options and not is_live:
            raise InputError(f"{_flags.flag_of(next(iter(study.watch_options)))} applies only with --watch.")
        if study.values.get("logs") and output is None:
            raise InputError("Training logs are imported into a results folder. Name one with --output.")
        if arguments.dry_run:
            _describe(Sweep(study.grid(), study.tasks, output, **study.options))
            return 0
        options, verbose = study.options | {"command": arguments.typed}, "verbose" in arguments
        job: Sweep | Watch
        if is_live:
            with Watch(study.live_runs(), study.tasks, output, **options, **study.watch_options) as job:
                dataset = run_where_asked(job, study.values, verbose=verbose)
        else:
            job = Sweep(study.grid(), study.tasks, output, **options)
            dataset = run_where_asked(job, study.values, verbose=verbose, has_work=bool(job.plan.left))
        if dataset:
            _tables.show(dataset)
        if output and study.values.get("logs"):
            _import_logs(study, Store(output), arguments.typed)
        return int(job.has_failures)


def _import_logs(study: Study, store: Store, command: list[str]) -> None:
    call, added = describe_call("import", command=command), 0
    for grid in (grid for grid, _ in study.grids if grid.kind == "path"):
        names = ["family", "size", "seed", *(name for name in grid.options if name not in grid.option_names)]
        path, tokens = study.folder / Path(grid.name).expanduser(), grid.options.get("tokens_per_step")
        try:
            labels = {name: grid.options.get(name) for name in names}
            added += add_logs(store, [path], call, labels=labels, tokens_per_step=tokens)
        except NotFoundError as error:
            warn(reason(error))
    print(f"Imported {counted(added, 'new step')} of training logs.")


def _describe(sweep: Sweep) -> None:
    plan = sweep.plan
    print(
        f"{counted(len(plan.specs), 'checkpoint')} x {counted(len(plan.labels), 'task')}: "
        f"{counted(plan.n_left, 'cell')} to run, {len(plan.finished):,} finished."
    )
    if not plan.left:
        return
    sizes = download_sizes(plan.left)
    fetched = [size for size in sizes.values() if size != 0]
    total = None if None in fetched else sum(filter(None, fetched))
    print(f"To fetch: {counted(len(fetched), 'checkpoint')}" + (f", {_amount(total)}." if fetched else "."))
    cells = sweep.why_left()
    for why, alike in cells.groupby("why", sort=False):
        print(printable(f"{counted(len(alike), 'cell')} of {listing(alike['task'].unique(), 3)}: {why}."))
    rows = [
        [
            f"{spec.source}" + (f" as {spec.family}" if spec.derivation else ""),
            _amount(sizes[spec.intact]),
            _with_causes(cells[cells["spec"] == spec]),
        ]
        for spec in plan.left[:_ROWS_SHOWN]
    ]
    print()
    print(_tables.aligned([["checkpoint, in order", "fetch", "run"], *rows], left=3))
    if len(plan.left) > _ROWS_SHOWN:
        print(f"... and {len(plan.left) - _ROWS_SHOWN:,} more")


def _with_causes(cells: pd.DataFrame) -> str:
    causes = cells["why"].str.partition(":")[0]
    return "; ".join(
        f"{listing(tasks, 3)} ({cause})" for cause, tasks in cells["task"].groupby(causes, sort=False)
    )


def _amount(size: int | None) -> str:
    if size is None:
        return "size unknown"
    return f"about {in_bytes(size)}" if size else "on disk"
