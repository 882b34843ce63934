"""Writes the frozen files beside this one. It was run once for each format, with its release as `stepgrid`.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE/src:tests python tests/released/freeze.py FORMAT

Never run it with later code: a later release gets files of its own.
"""

import contextlib
import getpass
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from support.hub import Hub

HERE = Path(__file__).parent


def interrupted(_):
    raise KeyboardInterrupt


def write_store(hub, folder, store):
    from stepgrid import HubCheckpoints, evaluate
    from stepgrid.cli import main

    from support import frozen

    output = folder / "results"
    for grid, tasks, options in frozen.Study(folder, hub).finished_sweeps():
        assert (evaluate(grid, tasks, output, **options)["status"] != "failed").all()
    grid = HubCheckpoints("lab/tiny", step=frozen.STEPS)
    evaluate(grid, frozen.fails_at_the_start, output)
    with contextlib.suppress(KeyboardInterrupt):
        evaluate(grid, interrupted, output)
    main(["import", str(folder / "old"), "--output", str(output)])
    shutil.copytree(output / "_store", store / "_store")


def write_faulty_store(hub, folder, store):
    from stepgrid import evaluate
    from stepgrid import store as housekeeping

    from support import frozen

    output = folder / "faulty"
    for grid, tasks, options in frozen.faulty_sweeps(folder, hub):
        evaluate(grid, tasks, output, **options)
    housekeeping.drop(output, task="private", yes=True)
    shutil.copytree(output / "_store", store / "_store")


def write_readings(store):
    from stepgrid import open_items, open_results

    open_results(store).to_netcdf(store / "dataset.nc", engine="h5netcdf")
    open_items(store).compute().reset_index(drop=True).to_parquet(store / "items.parquet")


if __name__ == "__main__":
    [number] = sys.argv[1:]
    socket.gethostname, getpass.getuser, sys.argv = lambda: "localhost", lambda: "user", ["freeze.py"]
    with tempfile.TemporaryDirectory(prefix="study") as temporary, contextlib.closing(Hub()) as stand_in:
        os.environ.update(stand_in.environment(Path(temporary, "home")))
        with contextlib.chdir(temporary):
            write_store(stand_in, Path(temporary), HERE / f"format-{number}")
            if number == "2":
                write_faulty_store(stand_in, Path(temporary), HERE / "format-2-faulty")
    write_readings(HERE / f"format-{number}")
