"""stepgrid beside its latest release, and beside lm-eval at the best of some batch sizes.

Each figure is seconds per checkpoint after the first, from load to stored result. Each contender starts with
empty caches, and gets the same local checkpoints.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import lm_eval
import torch

from stepgrid.scoring.backends._onednn import _onednn

from common import DATASETS, machine, require_data, save_run, table
from contenders import RELEASE, contend, extract_release

WORK = {  # task, limit, shots, size, revision
    "blimp": ("blimp", 100, None, "14m", "step1000"),
    "arc": ("arc_easy", 500, None, "14m", "step1000"),
    "lambada": ("lambada_openai", 500, None, "14m", "step1000"),
    "arc-5shot": ("arc_easy", 60, 5, "70m", "step3000"),
    "arc-160m": ("arc_easy", 200, None, "160m", "main"),
    "gsm8k": ("gsm8k", 32, None, "14m", "step8000"),
    "sampling-1": ("gsm8k", 32, None, "14m", "step8000"),
    "sampling-8": ("gsm8k", 32, None, "14m", "step8000"),
}
ANSWERS = {"sampling-1": 1, "sampling-8": 8}
SAMPLING = {"until": ["Question:", "</s>", "<|im_end|>"], "do_sample": True, "temperature": 1.0}


def sampling_task(folder, answers):
    gsm8k = Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml"
    config = {"include": str(gsm8k), "task": "gsm8k_sampled", "generation_kwargs": SAMPLING}
    config["repeats"] = answers
    (folder / "sampled.yaml").write_text(json.dumps(config))
    return str(folder / "sampled.yaml")


def compare(name, folder, release, arguments):
    task, limit, shots, size, revision = WORK[name]
    title = f"`{task}`, {f'{shots} shots, ' if shots else ''}limit {limit}, {size}"
    options = {"limit": limit, "num_fewshot": shots, "device": arguments.device, "data_dir": DATASETS}
    count = arguments.checkpoints
    if answers := ANSWERS.get(name):
        task, title = sampling_task(folder, answers), f"{title}, sampling {answers}"
    if name == "sampling-8":  # It takes minutes, so one checkpoint is timed, after a warm-up on one item.
        count, options["warm_up"] = 1, True
    run = save_run(folder / name / "run", size, revision, count)

    def timed(contender, label, **more):
        report = contend(contender, run, task, folder / name / label, **options, **more)
        print(
            f"{name}, {label}: {report['each']:.2f} s, {report['peak']:.2f} GB", file=sys.stderr, flush=True
        )
        return report

    ours, released = timed("stepgrid", "now"), timed("stepgrid", RELEASE, release=release, watch_scorer=False)
    row = {
        "Work": title,
        "stepgrid, s": f"{ours['each']:.2f}",
        "Latest release, s": f"{released['each']:.2f} ({released['each'] / ours['each']:.2f}x)",
        "GFLOP/s": round(ours["in_scorer"]["flops"] / ours["each"] / 1e9) or "",
    }
    if not arguments.batch_sizes:
        return row, None
    rivals = {size: timed("lm-eval", f"lm-eval at {size}", batch_size=size) for size in arguments.batch_sizes}
    best = min(rival["each"] for rival in rivals.values())
    first, peak = (min(rival[key] for rival in rivals.values()) for key in ("first", "peak"))
    row |= {
        "lm-eval, s": f"{best:.1f} ({best / ours['each']:.1f}x)",
        "First checkpoint, s": "" if count == 1 else f"{ours['first']:.0f} / {first:.0f}",
        "Peak, GB": f"{ours['peak']:.2f} / {peak:.2f}",
    }
    shutil.rmtree(folder / name)
    return row, best / ours["each"]


def matrix_product_rates():
    """GFLOP/s of this processor on 2048 x 2048 x 2048, with PyTorch's default kernel and with oneDNN."""
    x, rates = torch.randn(2048, 2048), []
    for product in (lambda: x @ x), (lambda: _onednn(x, None, x)):
        times = []
        for _ in range(12):
            start = time.perf_counter()
            product()
            times.append(time.perf_counter() - start)
        rates.append(round(2 * 2048**3 / statistics.median(times) / 1e9))
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--checkpoints", type=int, default=3)
    parser.add_argument(
        "--batch-sizes", nargs="*", type=int, default=[16, 64], help="lm-eval's; none skips it"
    )
    arguments = parser.parse_args()
    require_data()
    with tempfile.TemporaryDirectory() as folder:
        release = extract_release(Path(folder, "release"))
        results = {name: compare(name, Path(folder), release, arguments) for name in arguments.work}
    table([row for row, _ in results.values()])
    print("\nA pair of figures is stepgrid's / lm-eval's lower one.")
    if ratios := [ratio for name, (_, ratio) in results.items() if ratio and WORK[name][0] != "gsm8k"]:
        print(f"Geometric mean against lm-eval, on likelihoods: {statistics.geometric_mean(ratios):.1f}x")
    print("A large matrix product, GFLOP/s: {} by default, {} with oneDNN".format(*matrix_product_rates()))
    print(machine())


if __name__ == "__main__":
    main()
