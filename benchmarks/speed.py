"""stepgrid beside lm-eval at its best: seconds per checkpoint, from load to stored result.

Each contender gets a process of its own and the same local checkpoints. lm-eval shares one
TaskManager, runs in float32, keeps no samples, and is credited with the better of batch 16 and 64.
stepgrid starts with none of its own caches, and also hashes the weights and stores item scores.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import DATASETS, machine, peak_gigabytes, require_data, save_run, table

REVISIONS = {"14m": "step1000", "70m": "step3000", "160m": "main"}
WORK = {  # task, limit, shots, size, target
    "blimp": ("blimp", 100, None, "14m", 6),
    "arc": ("arc_easy", 500, None, "14m", 8),
    "lambada": ("lambada_openai", 500, None, "14m", 7),
    "arc-5shot": ("arc_easy", 60, 5, "70m", 6),
    "arc-160m": ("arc_easy", 200, None, "160m", 3.5),
    "gsm8k": ("gsm8k", 32, None, "14m", 1),
}


def run_lm_eval(run, output, task, limit, shots, device, batch_size):
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    manager, finished = TaskManager(), []
    for folder in sorted(run.iterdir()):
        model = HFLM(str(folder), dtype="float32", device=device, batch_size=batch_size)
        results = lm_eval.simple_evaluate(
            model, tasks=[task], limit=limit, num_fewshot=shots, task_manager=manager, log_samples=False
        )
        (output / f"{folder.name}.json").write_text(json.dumps(results, default=str))
        del model
        finished.append(time.time())
    return {"finished": finished}


def run_stepgrid(run, output, task, limit, shots, device, _):
    from stepgrid import LocalCheckpoints, evaluate
    from stepgrid.scoring._scorer import Scorer

    score, work = Scorer.score, {"flops": 0, "seconds": 0}

    def counted(self, plan):
        """Useful products only: two operations per weight and token, and no padding or attention."""
        start = time.perf_counter()
        scores = score(self, plan)
        work["seconds"] += time.perf_counter() - start
        head = self.model.get_output_embeddings().weight.numel()
        body = self.model.num_parameters() - 2 * head
        work["flops"] += 2 * (body * len(plan.tokens) + head * int(plan.scored.sum()))
        return scores

    Scorer.score = counted
    grid = LocalCheckpoints(run, device=device)
    dataset = evaluate(grid, [task], output, limit=limit, num_fewshot=shots, data_dir=DATASETS)
    ended = time.time()
    assert (dataset["status"] == "done").all()
    finished = sorted(path.stat().st_mtime for path in output.rglob("results_*.json"))
    return {"finished": [*finished[:-1], ended], **work}


def contend(contender, run, name, device, batch_size=None):
    with tempfile.TemporaryDirectory() as folder:
        order = [contender, str(run), folder, *WORK[name][:3], device, batch_size]
        environment = os.environ | {"HF_HOME": f"{folder}/home", "HF_HUB_OFFLINE": "1"}
        start = time.time()
        child = subprocess.run(
            [sys.executable, Path(__file__).resolve(), "--child", json.dumps(order)],
            cwd=DATASETS,  # where plain lm-eval finds the datasets
            env=environment,
            capture_output=True,
            text=True,
        )
    if child.returncode:
        raise SystemExit(child.stderr[-3000:])
    report = json.loads(child.stdout.splitlines()[-1])
    first, *rest = report["finished"]
    report |= {"first": first - start, "each": (rest[-1] - first) / len(rest)}
    print(f"{name}, {contender} {batch_size or ''}: {report['each']:.2f} s", file=sys.stderr)
    return report


def matrix_product_rates(device):
    """GFLOP/s on 2048 x 2048 x 2048, with PyTorch's default kernel and with stepgrid's."""
    import torch

    from stepgrid.scoring._kernels import linear

    x, rates = torch.randn(2048, 2048, device=device), []
    for product in (lambda x: x @ x.T.clone()), linear(x, None):
        times = []
        for _ in range(12):
            start = time.perf_counter()
            product(x)[0, 0].item()
            times.append(time.perf_counter() - start)
        rates.append(round(2 * 2048**3 / statistics.median(times) / 1e9))
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--checkpoints", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="time only stepgrid")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        contender, run, output, *rest = arguments.child
        runner = run_stepgrid if contender == "stepgrid" else run_lm_eval
        report = runner(Path(run), Path(output), *rest)
        print(json.dumps(report | {"peak": peak_gigabytes()}))
        return

    require_data()
    rows, ratios = [], {}
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.work:
            task, limit, shots, size, target = WORK[name]
            if not (run := Path(folder, size)).exists():
                save_run(run, size, REVISIONS[size], arguments.checkpoints)
            ours = contend("stepgrid", run, name, arguments.device)
            if arguments.alone:
                print(name, ours)
                continue
            rivals = {n: contend("lm-eval", run, name, arguments.device, n) for n in (16, 64)}
            batch = min(rivals, key=lambda n: rivals[n]["each"])
            ratios[name] = rivals[batch]["each"] / ours["each"]
            first, peak = (min(rival[key] for rival in rivals.values()) for key in ("first", "peak"))
            rows.append(
                {
                    "Work": f"`{task}`, {f'{shots} shots, ' if shots else ''}limit {limit}, {size}",
                    "lm-eval, s (batch)": f"{rivals[batch]['each']:.1f} ({batch})",
                    "stepgrid, s": f"{ours['each']:.2f}",
                    "Speed-up (target)": f"{ratios[name]:.1f}x ({target}x)",
                    "First, s": f"{first:.0f} / {ours['first']:.0f}",
                    "Peak, GB": f"{peak:.2f} / {ours['peak']:.2f}",
                    "GFLOP/s": round(ours["flops"] / ours["seconds"] / 1e9) if ours["flops"] else "",
                }
            )
    if rows:
        table(rows)
        print("\nFirst checkpoint and peak memory are lm-eval's lower figure / stepgrid's.")
    if scored := [ratio for name, ratio in ratios.items() if name != "gsm8k"]:
        print(f"Geometric mean without gsm8k: {statistics.geometric_mean(scored):.1f}x")
    default, ours = matrix_product_rates(arguments.device)
    print(f"Large matrix product, GFLOP/s: {default} by default, {ours} with stepgrid's kernel")
    print(machine())


if __name__ == "__main__":
    main()
