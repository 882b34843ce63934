"""TokenLoss beside a plain batched loop, and the cost of 10,000 and 100,000 pairs."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from stepgrid import PythiaCheckpoints, evaluate
from stepgrid.measures import TokenLoss

from common import SHARED, machine, require_data, table
from support import tiny

LENGTH, WINDOWS = 512, 48
PAIRS = """
import json, sys, time, stepgrid
memory = lambda name: int(open("/proc/self/status").read().partition(name)[2].split()[0]) / 1e3
grid = stepgrid.LocalCheckpoints(sys.argv[1])
stepgrid.evaluate(grid, sys.argv[2], progress=False)
before, start = memory("VmRSS:"), time.perf_counter()
stepgrid.evaluate(grid, sys.argv[3], sys.argv[3] + ".out", progress=False)
print(json.dumps([time.perf_counter() - start, memory("VmHWM:") - before]))
"""


@torch.inference_mode()
def plain_loss(checkpoint, tokens, batch_size):
    rows, total = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH), 0.0
    for batch in rows.split(batch_size):
        logits = checkpoint.model(batch[:, :-1]).logits
        total += torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), batch[:, 1:].ravel(), reduction="sum"
        ).item()
    return total / (len(rows) * LENGTH)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def token_loss(folder):
    """Each side loads the model itself, and the loop gets the better of two batch sizes."""
    grid = PythiaCheckpoints("14m", step=1000, seed=0)
    text = (SHARED / "corpora/wikitext-2-valid.txt").read_text()[:200_000]
    tokens = grid[0].tokenizer.encode(text)[: WINDOWS * LENGTH + 1]
    np.array(tokens, "uint16").tofile(folder / "val.bin")
    task = TokenLoss(folder / "val.bin", sequence_length=LENGTH)
    evaluate(grid, task, limit=1, progress=False)
    dataset, ours = timed(evaluate, grid, task, progress=False)
    loss, theirs = min((timed(plain_loss, grid[0], tokens, size) for size in (1, 8)), key=lambda r: r[1])
    row = {"Windows": f"{WINDOWS} x {LENGTH}", "Plain, s": f"{theirs:.1f}", "stepgrid, s": f"{ours:.1f}"}
    table(
        [
            row
            | {"Speed-up": f"{theirs / ours:.1f}x", "Difference": f"{abs(loss - dataset['loss'].item()):.1e}"}
        ]
    )


def pairs(folder):
    """On a tiny model, so that all that is not arithmetic shows."""
    run, chance, rows = tiny.run(folder / "run", [1]), np.random.default_rng(0), []
    for count in 100, 10_000, 100_000:
        words = chance.choice(tiny.TEXT.split(), (count, 8))
        sentences = {
            "good": [" ".join(w[:7]) for w in words],
            "bad": [" ".join(w[[0, 1, 2, 7, 4, 5, 6]]) for w in words],
        }
        pd.DataFrame(sentences).to_csv(folder / f"{count}.csv")
    for count in 10_000, 100_000:
        command = [sys.executable, "-c", PAIRS, run, folder / "100.csv", folder / f"{count}.csv"]
        seconds, megabytes = json.loads(subprocess.check_output(command))
        rows.append(
            {"Pairs": f"{count:,}", "Seconds": f"{seconds:.1f}", "Added memory, MB": round(megabytes)}
        )
    table(rows)


if __name__ == "__main__":
    require_data()
    with tempfile.TemporaryDirectory() as scratch:
        token_loss(Path(scratch))
        pairs(Path(scratch))
    print(machine())
