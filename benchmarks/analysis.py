"""Importing the Pythia paper's files, opening their report, item analyses, and a comparison's growth."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from stepgrid import PythiaCheckpoints, analysis, open_items, read_harness
from stepgrid.cli import main
from stepgrid.results import CellResult, CheckpointLabels, TaskInfo, to_item_table
from stepgrid.store import Store

from common import SHARED, machine, peak_gigabytes, require_data, table
from support import browser


def report(folder):
    files, start = SHARED / "published/pythia", time.perf_counter()
    read_harness(files)
    row = {"`read_harness`, s": f"{time.perf_counter() - start:.1f}"}
    start = time.perf_counter()
    main(["import", str(files), "--output", str(folder)])
    row["Into a store, s"] = f"{time.perf_counter() - start:.1f}"
    main(["report", str(folder), "--output", str(page := folder / "report.html")])
    with browser.start() as driver:
        start = time.perf_counter()
        driver.get(page.as_uri())
        browser.wait_for_chart(driver)
        opened = time.perf_counter() - start
    table([row | {"Report, MB": f"{page.stat().st_size / 1e6:.1f}", "Drawn in, s": f"{opened:.1f}"}])


def items(folder):
    """10 seeds x 50 steps x 10 tasks x 10,000 items, in a real store."""
    chance, store, count = np.random.default_rng(0), Store(folder), 10_000
    infos = [TaskInfo(f"task{i}", "made-up") for i in range(10)]
    learned = 10 ** chance.uniform(0, 5, (len(infos), count))
    words = np.repeat([f"word{i}" for i in range(10)], count // 10).tolist()
    for spec in PythiaCheckpoints("14m", step="log:50")._specs:
        right = (spec.step > learned) ^ (chance.random(learned.shape) < 0.1)
        columns = {"doc_id": np.arange(count), "word": words, "chance_surprisal": np.full(count, 16.0)}
        store.add(
            [
                CellResult(
                    CheckpointLabels(*spec.labels),
                    info,
                    items=to_item_table(columns | {"acc": acc, "choice": acc, "surprisal": 16 - 12 * acc}),
                )
                for info, acc in zip(infos, right.astype(float), strict=True)
            ]
        )
    frame, rows = open_items(folder), []
    assert len(frame) == 50_000_000
    for function, options in {
        analysis.learned_at: {},
        analysis.forgetting_events: {},
        analysis.item_agreement: {},
        analysis.paired_comparison: {"a": {"seed": 0}, "b": {"seed": 1}},
        analysis.seed_item_bootstrap: {},
        analysis.age_of_acquisition: {},
    }.items():
        start = time.perf_counter()
        function(frame, **options)
        seconds = round(time.perf_counter() - start)
        rows.append(
            {
                "Analysis": f"`{function.__name__}`",
                "Seconds": seconds,
                "Peak so far, GB": f"{peak_gigabytes():.2f}",
            }
        )
    table(rows)


def _compare_rows(folder, n_items):
    """Two learning rates x 5 seeds x 10 steps x 2 tasks, in a real store."""
    chance, store = np.random.default_rng(0), Store(folder)
    for lr, seed, step in np.ndindex(2, 5, 10):
        labels = CheckpointLabels(f"runs[lr={lr}]", "s", seed, step)
        items = {"doc_id": np.arange(n_items), "acc": (chance.random(n_items) < 0.5 + lr / 100).astype(float)}
        store.add(
            [CellResult(labels, TaskInfo(task, "made-up"), items=to_item_table(items)) for task in "ab"]
        )
    start = time.perf_counter()
    found = analysis.paired_comparison(open_items(folder), a={"lr": 1}, b={"lr": 0})
    assert (found["n_items"] * 10).sum() == 200 * n_items
    return time.perf_counter() - start, peak_gigabytes()


def comparison(folder):
    """Each size runs in a process of its own."""
    rows = []
    for millions in 2.5, 5, 10, 20:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(_compare_rows, folder / str(millions), int(millions * 5000)).result()
        rows.append({"Million rows": millions, "Seconds": f"{seconds:.1f}", "Peak, GB": f"{peak:.2f}"})
    table(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (report, items, comparison)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    require_data()
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
    print(machine())
