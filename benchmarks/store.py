"""What a large store costs to use, at full size and at a tenth of it. Each figure is from a new process."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepgrid import MultiBERTCheckpoints, PythiaCheckpoints
from stepgrid.results import CellResult, CheckpointLabels, Provenance, TaskInfo, software_versions
from stepgrid.store import Store

from common import machine, table

MEASURE = """
import contextlib, io, json, sys, time, warnings
import stepgrid, stepgrid.cli
warnings.simplefilter("ignore")
folder = sys.argv[1]

def trivial(checkpoint):
    return checkpoint.step

def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return stepgrid.cli.main(words)

start = time.perf_counter()
{code}
seconds = time.perf_counter() - start
print(json.dumps([seconds, int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1e6]))
"""
SETTINGS = {"limit": None, "dtype": "float32", "masked_scoring": "original", "num_fewshot": 0}
METRICS = ["acc", "acc_stderr", "gold_prob", "margin", "gold_bpb", "tie_rate", "n_items", "n_truncated"]
OTHER_RUNS = [("third", "1b", 1249), ("third", "7b", 2503), ("fourth", "135m", 4099), ("fourth", "360m", 997)]
SWEEP = """
grid = stepgrid.LocalCheckpoints(folder + "/runs/seed{{seed}}")
stepgrid.evaluate(grid, {{{!r}: trivial}}, folder + "/out", progress=False)
"""


def measure(work, code, folder):
    script = MEASURE.format(code=code)
    seconds, peak = json.loads(subprocess.check_output([sys.executable, "-c", script, folder]))
    return {"Work": work, "Seconds": f"{seconds:.1f}", "Peak, GB": f"{peak:.2f}"}


def make_up(folder, specs, metrics_of_tasks):
    """A store as one sweep leaves it, with random numbers."""
    store, chance = Store(folder), np.random.default_rng(0)
    tasks = [
        TaskInfo(f"task_{i}", f"{i:032}", SETTINGS, {}, 0.5, {"acc": True})
        for i in range(len(metrics_of_tasks))
    ]
    for spec in specs:
        commit, weights = chance.bytes(20).hex(), chance.bytes(32).hex()
        provenance = Provenance(
            spec.origin, commit, commit, weights, "", spec.params, spec.tokens, software_versions()
        )
        scores = [
            dict(zip(names, chance.random(len(names)).tolist(), strict=True)) for names in metrics_of_tasks
        ]
        labels = CheckpointLabels(*spec.labels)
        store.add(
            [
                CellResult(labels, task, metrics=own, provenance=provenance, details=own)
                for task, own in zip(tasks, scores, strict=True)
            ]
        )
    store.tidy({spec.run for spec in specs})


def one_task_at_a_time(folder, share):
    """Real sweeps, of checkpoints whose weights are a few bytes that are hashed but never loaded."""
    count = round(7700 * share)
    for number in range(count):
        (path := folder / f"runs/seed{number // 154}/checkpoint-{number % 154}").mkdir(parents=True)
        (path / "pytorch_model.bin").write_text(f"{number:>16}")
        (path / "config.json").write_text("{}")
    time.sleep(2)  # The hashes of younger files are not kept.
    for number in range(10):
        measure("", SWEEP.format(f"task_{number}"), folder)
    is_whole = f"assert (stepgrid.open_results(folder + '/out')['status'] == 'done').sum() == {10 * count}"
    yield measure(f"Open {count:,} checkpoints x 10 tasks, added one at a time", is_whole, folder)
    yield measure(f"Build a local grid of {count:,}, and find nothing to do", SWEEP.format("task_9"), folder)


def unrelated_suites(folder, share):
    grids = [PythiaCheckpoints(["14m", "31m", "70m", "160m", "410m"], seed=range(9)), MultiBERTCheckpoints()]
    specs = [spec for grid in grids for spec in grid._specs]
    for family, size, interval in OTHER_RUNS:
        steps = range(7, 192 * interval, interval)
        specs += [replace(specs[0], family=family, size=size, step=step, params=None) for step in steps]
    specs = specs[: 7840 : round(1 / share)]
    make_up(folder / "out", specs, [METRICS] * 67)
    cells = math.prod(len({spec.labels[axis] for spec in specs}) for axis in range(4)) * 67
    what = f"four suites: {len(specs):,} x 67 tasks, {cells / 1e6:.1f} million dense cells"
    is_whole = f"assert stepgrid.open_results(folder + '/out')['acc'].count() == {67 * len(specs)}"
    yield measure(f"Open {what}", is_whole, folder)
    yield measure("Show them", "assert command('show', folder + '/out') == 0", folder)
    yield measure(
        "Report them",
        "assert command('report', folder + '/out', '--output', folder + '/a.html') == 0",
        folder,
    )


def many_metrics(folder, share):
    specs = PythiaCheckpoints("14m", seed=0)._specs[: round(154 * share)]
    make_up(folder / "out", specs, [METRICS] * 299 + [[f"metric_{i}" for i in range(400)]])
    work = f"Show {len(specs)} checkpoints x 300 tasks, one with 400 metrics"
    yield measure(work, "assert command('show', folder + '/out') == 0", folder)


def long_table(folder, share):
    """A tenth of the rows is within the limit, so then the limit is a tenth too."""
    rows = round(5_000_000 * share) + 1
    with (folder / "pairs.csv").open("w") as file:
        file.write("good,bad\n")
        file.writelines(f"The cat number {i} sleeps.,The cat number {i} sleep.\n" for i in range(rows))
    code = (
        f"import stepgrid.corpora._limits as limits; limits.MOST_ROWS = {rows - 1}\n"
        "assert command('run', 'pythia', '--step', '0', '--tasks', folder + '/pairs.csv', '--dry-run') == 2"
    )
    yield measure(f"Refuse a CSV of {rows:,} rows", code, folder)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (one_task_at_a_time, unrelated_suites, many_metrics, long_table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.1, 1])
    arguments = parser.parse_args()
    for share in arguments.shares:
        rows = []
        for name in arguments.parts:
            with tempfile.TemporaryDirectory() as folder:
                rows += parts[name](Path(folder), share)
        table(rows)
    print(machine())
