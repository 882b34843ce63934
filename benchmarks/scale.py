"""Costs that grow with the grid: scheduling and storing, and a worker's memory."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, local_cluster
from stepgrid.sweep.planning._order import coarse_to_fine

from common import machine, table
from support import tiny


def trivial(checkpoint):
    return checkpoint.step


def scheduling(folder):
    """Each checkpoint is a folder with a few bytes for weights, which are hashed but never loaded."""
    for number in range(7700):
        (path := folder / f"runs/seed{number // 154}/checkpoint-{number % 154}").mkdir(parents=True)
        (path / "pytorch_model.bin").write_text(f"{number:>16}")
        (path / "config.json").write_text("{}")
    grid = LocalCheckpoints(folder / "runs/seed{seed}")

    def measure(where):
        row = {"Where": where}
        evaluate(grid[:8], trivial, progress=False)
        for count in 770, 7700:
            start = time.perf_counter()
            dataset = evaluate(grid[:count], trivial, folder / f"{where}-{count}", progress=False)
            row[f"ms each of {count:,}"] = f"{(time.perf_counter() - start) / count * 1e3:.1f}"
            assert (dataset["status"] == "done").sum() == count
        return row

    rows = [measure("in process")]
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster):
        rows.append(measure("two workers"))
    table(rows)


def memory(folder):
    grid = LocalCheckpoints(tiny.run(folder / "run", range(200), hidden_size=256))

    def resident(checkpoint):
        return psutil.Process().memory_info().rss / 1e6

    with local_cluster(workers=1, device="cpu") as cluster, Client(cluster):
        dataset = evaluate(grid, ["agreement", resident], folder / "out", limit=50, progress=False)

    steps = [spec.step for spec in coarse_to_fine(grid._specs)]
    readings = dataset["value"].sel(task="resident", step=steps).values.ravel()
    table([{f"MB after {n}": round(readings[n - 1]) for n in (10, 50, 100, 150, 200)}])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scheduling, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
    print(machine())
