"""Check stepgrid on a GPU: its tests, then speed beside lm-eval, the device's busy share, and the error.

It needs no network and no test data. Models have Pythia's shapes and random weights, and tasks are made up
from a seed. With `--device cpu` all is in miniature.
"""

import argparse
import json
import logging
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from lm_eval.tasks import TaskManager

from stepgrid import LocalCheckpoints, evaluate, open_items

from common import ROOT, machine, table
from contenders import run_lm_eval, run_stepgrid, seconds_each
from support import tiny

# Features, layers and heads.
SHAPES = {"14m": (128, 6, 4), "160m": (768, 12, 12), "miniature": (32, 2, 2)}
FULL = {"sizes": ["14m", "160m"], "vocabulary": 50_304, "items": [8000, 1500, 64], "words": 100, "new": 128}
MINIATURE = {"sizes": ["miniature"], "vocabulary": 1000, "items": [40, 20, 4], "words": 10, "new": 8}
CHECKED_ITEMS = 20


def make_up(folder, scale):
    """A tokenizer, and the files of three tasks: pairs, choices after a long prompt, and generation."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 7))) for _ in range(300)]

    def text(length):
        return " ".join(chance.choices(words, [1 / rank for rank in range(1, 301)], k=length))

    def pair():
        start, end = text(chance.randint(2, 6)), text(chance.randint(1, 5))
        return {"question": "", "choices": [f"{start} {text(1)} {end}" for _ in range(2)], "answer": 0}

    def question():
        return {"question": text(scale["words"]), "choices": [text(3) for _ in range(4)], "answer": 0}

    n_pairs, n_questions, n_prompts = scale["items"]
    prompts = [{"question": text(3 * scale["words"]), "answer": text(1)} for _ in range(n_prompts)]
    generation = {"output_type": "generate_until", "metric_list": [{"metric": "exact_match"}]}
    generation["generation_kwargs"] = {"until": ["\n\n"], "max_gen_toks": scale["new"]}
    tasks = {
        "pairs": tiny.task_file(folder, "pairs", [pair() for _ in range(n_pairs)]),
        "choices": tiny.task_file(folder, "choices", [question() for _ in range(n_questions)]),
        "generation": tiny.task_file(folder, "generation", prompts, **generation),
    }
    return tiny.tokenizer().train_new_from_iterator([text(20_000)], 1000, show_progress=False), tasks


def save_run(folder, size, vocabulary, tokenizer):
    features, layers, heads = SHAPES[size]
    shape = {"hidden_size": features, "num_hidden_layers": layers, "num_attention_heads": heads}
    shape |= {"intermediate_size": 4 * features, "max_position_embeddings": 2048, "vocab_size": vocabulary}
    for step in range(3):
        tiny.save(
            folder / f"checkpoint-{step}", tiny.model(seed=step, lively=False, **shape).half(), tokenizer
        )
    return folder


class Marks(logging.Handler):
    """Leaves a mark in the profile as each checkpoint is finished."""

    def emit(self, record):
        if record.getMessage().startswith("Finished"):
            with torch.profiler.record_function("finished"):
                pass


def busy_share(run, task, device, folder):
    """Of the time after the first checkpoint, the share in which the device ran a kernel or an operator."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU] + [kinds.CUDA] * (device == "cuda")) as profile:
        evaluate(LocalCheckpoints(run, device=device)[:2], task, folder / "profiled", progress=False)
    profile.export_chrome_trace(str(trace := folder / "trace.json"))
    events = json.loads(trace.read_text())["traceEvents"]
    marks = sorted(e["ts"] for e in events if e["name"] == "finished" and e.get("cat") == "user_annotation")
    work = ("kernel", "gpu_memcpy", "gpu_memset") if device == "cuda" else ("cpu_op",)
    busy, reached = 0, marks[0]
    for start, stop in sorted(
        (e["ts"], min(marks[-1], e["ts"] + e["dur"])) for e in events if e.get("cat") in work
    ):
        busy, reached = busy + max(0, stop - max(start, reached)), max(reached, stop)
    return busy / (marks[-1] - marks[0])


def error_against_float64(run, task, device, folder):
    """The largest in a log-likelihood, or for generation the share of texts that differ."""
    found = []
    for dtype in "float32", "float64":
        grid = LocalCheckpoints(run, device=device)[:1]
        evaluate(grid, task, folder / dtype, limit=CHECKED_ITEMS, dtype=dtype, progress=False)
        found.append(open_items(folder / dtype).compute())
    if "response" in found[0]:
        return f"{(found[0]['response'] != found[1]['response']).mean():.0%} of texts"
    error = np.abs(np.subtract(*(np.concatenate(items["loglikelihoods"].tolist()) for items in found))).max()
    assert error < 1e-3, f"Log-likelihoods are off by {error}."
    return f"{error:.1e}"


def measure(run, task, device, folder):
    for name in "ours", "theirs":
        (folder / name).mkdir(parents=True)
    ours = seconds_each(
        run_stepgrid(run, task, folder / "ours", device=device, watch_scorer=False, progress=False)
    )
    manager = TaskManager(include_defaults=False)
    theirs = seconds_each(
        run_lm_eval(run, task, folder / "theirs", device=device, batch_size=64, manager=manager)
    )
    return {
        "stepgrid, s": f"{ours:.2f}",
        "lm-eval at batch 64, s": f"{theirs:.2f}",
        "Speed-up": f"{theirs / ours:.1f}x",
        "Device busy": f"{busy_share(run, task, device, folder):.0%}",
        "Error against float64": error_against_float64(run, task, device, folder),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device, start = parser.parse_args().device, time.time()
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU here. `make gpu-check DEVICE=cpu` runs the check in miniature.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/integration/test_gpu.py"]
    status = subprocess.call(tests, cwd=ROOT) if device == "cuda" else 0
    logging.getLogger("stepgrid").setLevel(logging.INFO)
    logging.getLogger("stepgrid").addHandler(Marks())
    logging.getLogger("stepgrid").propagate = False
    scale, rows = FULL if device == "cuda" else MINIATURE, []
    with tempfile.TemporaryDirectory() as name:
        tokenizer, tasks = make_up(folder := Path(name), scale)
        for size in scale["sizes"]:
            run = save_run(folder / size, size, scale["vocabulary"], tokenizer)
            for work, task in tasks.items():
                rows.append(
                    {"Work": f"{work}, {size}", **measure(run, task, device, folder / f"{size}-{work}")}
                )
    table(rows)
    print(f"\n{torch.cuda.get_device_name() if device == 'cuda' else 'No GPU'}; {machine()}")
    print(f"The GPU tests {'FAILED' if status else 'passed' if device == 'cuda' else 'were not run'}.")
    print(f"The check took {time.time() - start:.0f} s.")
    raise SystemExit(status)


if __name__ == "__main__":
    main()
