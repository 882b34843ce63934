"""Writes the frozen files beside this one. It was run once, with commit 192190f as `stepgrid`.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE/src:tests python tests/released/freeze.py

Never run it with later code: a later release gets files of its own.
"""

import contextlib
import json
import os
import shutil
import socket
import tempfile
from pathlib import Path

from support.hub import Hub

HERE = Path(__file__).parent


def interrupted(_):
    raise KeyboardInterrupt


def write_store(hub, folder):
    from stepgrid import HubCheckpoints, evaluate
    from stepgrid.cli._main import main

    from support import frozen

    output = folder / "results"
    for grid, tasks, options in frozen.Study(folder, hub).finished_sweeps():
        assert (evaluate(grid, tasks, output, **options)["status"] != "failed").all()
    grid = HubCheckpoints("lab/tiny", step=frozen.STEPS)
    evaluate(grid, frozen.fails_at_the_start, output)
    with contextlib.suppress(KeyboardInterrupt):
        evaluate(grid, interrupted, output)
    main(["import", str(folder / "old"), "--output", str(output)])
    shutil.copytree(output / "_store", HERE / "format-1" / "_store")


def write_readings():
    from stepgrid import open_items, open_results

    from support import surface

    store = HERE / "format-1"
    open_results(store).to_netcdf(store / "dataset.nc", engine="h5netcdf")
    open_items(store).compute().reset_index(drop=True).to_parquet(store / "items.parquet")
    for name, content in {"signatures": surface.signatures(), "flags": surface.flags()}.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (HERE / f"{name}-192190f.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    socket.gethostname = lambda: "localhost"
    with tempfile.TemporaryDirectory(prefix="study") as temporary, contextlib.closing(Hub()) as stand_in:
        os.environ.update(stand_in.environment(Path(temporary, "home")))
        write_store(stand_in, Path(temporary))
    write_readings()
