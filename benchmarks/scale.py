"""Costs that grow with the grid: scheduling and storing, opening a store, and a worker's memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from distributed import Client

from stepgrid import LocalCheckpoints, PythiaCheckpoints, evaluate, local_cluster
from stepgrid.results import CellResult, CheckpointLabels, Provenance, Store, TaskInfo, software_versions
from stepgrid.sweep._order import coarse_to_fine

from common import machine, table
from support import tiny

OPEN = """
import json, sys, time, stepgrid
start = time.perf_counter()
done = int((stepgrid.open_results(sys.argv[1])["status"] == "done").sum())
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print(json.dumps([done, time.perf_counter() - start, peak / 1e6]))
"""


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


def opening(folder):
    specs = PythiaCheckpoints(["14m", "31m", "70m", "160m", "410m"])._specs
    settings = {"limit": None, "dtype": "float32", "masked_scoring": "original", "num_fewshot": 0}
    infos = [TaskInfo(f"blimp_paradigm_{i}", f"{i:032}", settings, {}, 0.5, {"acc": True}) for i in range(67)]
    names = ["acc", "acc_stderr", "gold_prob", "margin", "gold_bpb", "n_items", "n_truncated"]
    chance, rows = np.random.default_rng(0), []
    for count in 770, 7700:
        store = Store(folder / str(count))
        store.announce([(*s.labels, s.params, s.tokens) for s in specs[:count]], infos)
        for spec in specs[:count]:
            commit = chance.bytes(20).hex()
            provenance = Provenance(
                source=spec.origin,
                version=commit,
                commit=commit,
                weights=chance.bytes(32).hex(),
                params=spec.params,
                tokens=spec.tokens,
                software=software_versions(),
            )
            labels = CheckpointLabels(*spec.labels)
            metrics = [dict(zip(names, row, strict=True)) for row in chance.random((67, 7)).tolist()]
            store.add(
                [
                    CellResult(labels, info, metrics=own, provenance=provenance, details=own)
                    for info, own in zip(infos, metrics, strict=True)
                ]
            )
        done, seconds, peak = json.loads(
            subprocess.check_output([sys.executable, "-c", OPEN, folder / str(count)])
        )
        assert done == count * 67
        rows.append({"Cells": f"{count:,} x 67", "Opens in, s": f"{seconds:.1f}", "Peak, GB": f"{peak:.2f}"})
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
    parts = {part.__name__: part for part in (scheduling, opening, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
    print(machine())
