"""Each precision's error against float64, on the first four pairs of each of BLiMP's tasks.

With no GPU, Triton's interpreter runs the cuda back end. Unlike tensor cores, it does not truncate.
"""

import copy
import os

import numpy as np
import pandas as pd
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from stepgrid import PythiaCheckpoints
from stepgrid.scoring import CausalScorer, Request, choose_backend

from common import DATASETS, machine, require_data, table
from support.cuda import DEVICE, in_large_tiles

WAYS = [
    ("float32", "reference"),
    ("float32", "cuda"),
    ("mixed", "cuda"),
    ("mixed", "cpu"),
    ("float16", "cpu"),
    ("bfloat16", "cpu"),
]


def loglikelihoods(model, requests, dtype, name):
    device = torch.device("cpu") if name == "cpu" else DEVICE
    model = copy.deepcopy(model).to(device, getattr(torch, dtype, torch.float32))
    backend = choose_backend(device, dtype, name)
    backend.hold(model)
    scorer = CausalScorer(model, 2048, backend=backend, on_fall_back=print)
    return scorer.score(scorer.plan(requests)).totals


def errors_at(step, sentences):
    checkpoint = PythiaCheckpoints("14m", seed=0, step=step)[0]
    requests = [Request([0], ids) for ids in checkpoint.tokenizer(sentences)["input_ids"]]
    exact = loglikelihoods(checkpoint.model, requests, "float64", "reference")
    for way in WAYS:
        found = loglikelihoods(checkpoint.model, requests, *way)
        flipped = ((found[::2] > found[1::2]) != (exact[::2] > exact[1::2])).sum()
        yield f"{np.abs(found - exact).mean():.1e}, {np.abs(found - exact).max():.1e}, {flipped}"


if __name__ == "__main__":
    require_data()
    in_large_tiles(pytest.MonkeyPatch())
    tables = [pd.read_parquet(file)[:4] for file in sorted((DATASETS / "nyu-mll/blimp").rglob("*.parquet"))]
    sentences = pd.concat(tables)[["sentence_good", "sentence_bad"]].to_numpy().ravel().tolist()
    rows = [{"dtype": dtype, "Back end": name} for dtype, name in WAYS]
    for step in 8000, 143000:
        for row, errors in zip(rows, errors_at(step, sentences), strict=True):
            row[f"Step {step}"] = errors
    table(rows)
    print(f"\nThe mean and the largest error in nats, and the flipped pairs of {len(sentences) // 2}.")
    print(machine())
