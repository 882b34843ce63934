"""Running lm-eval, the latest release of stepgrid, or this one, each in a process of its own.

lm-eval shares one TaskManager, runs in float32 and keeps no samples. stepgrid also hashes the weights and
stores item scores.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from common import ROOT, peak_gigabytes

RELEASE = "265ee9c"


def contend(contender, run, task, folder, *, data_dir, release=None, **options):
    """`folder` takes the results and every cache. `release` is a folder that `extract_release` filled."""
    environment = os.environ | {"HF_HOME": f"{folder}/home", "HF_HUB_OFFLINE": "1"}
    if release:
        environment["PYTHONPATH"] = str(release / "src")
    (output := Path(folder, "results")).mkdir(parents=True, exist_ok=True)
    order = json.dumps([contender, str(run), task, str(output), options])
    start = time.time()
    child = subprocess.run(
        [sys.executable, Path(__file__).resolve(), order],
        cwd=data_dir,  # where plain lm-eval finds the datasets
        env=environment,
        capture_output=True,
        text=True,
    )
    if child.returncode:
        raise SystemExit(child.stderr[-3000:])
    report = json.loads(child.stdout.splitlines()[-1])
    first, whole = report["finished"][0] - start, time.time() - start
    return report | {"first": first, "each": seconds_each(report), "whole": whole}


def seconds_each(report):
    """Per checkpoint after the first, or of the only one."""
    first, *rest = report["finished"]
    return (rest[-1] - first) / len(rest) if rest else first - report["started"]


def extract_release(folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src"])
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def run_lm_eval(run, task, output, *, device, batch_size, warm_up=False, manager=None, **options):
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    manager, folders, finished = manager or TaskManager(), sorted(run.iterdir()), []

    def evaluate(folder, **options):
        model = HFLM(str(folder), dtype="float32", device=device, batch_size=batch_size)
        results = lm_eval.simple_evaluate(
            model, tasks=[task], task_manager=manager, log_samples=False, **options
        )
        (output / f"{folder.name}.json").write_text(json.dumps(results, default=str))

    if warm_up:
        evaluate(folders[0], **options | {"limit": 1})
    started = time.time()
    for folder in folders:
        evaluate(folder, **options)
        finished.append(time.time())
    return {"started": started, "finished": finished}


def run_stepgrid(run, task, output, *, device, warm_up=False, watch_scorer=True, **options):
    from stepgrid import LocalCheckpoints, evaluate

    grid = LocalCheckpoints(run, device=device)
    if warm_up:
        evaluate(grid[:1], [task], data_dir=".", **options | {"limit": 1})
    calls, started = watched_scorer() if watch_scorer else [], time.time()
    dataset = evaluate(grid, [task], output, data_dir=".", **options)
    ended = time.time()
    assert (dataset["status"] == "done").all()
    finished = sorted(path.stat().st_mtime for path in output.rglob("results_*.json"))
    later = [call for call in calls if call["start"] > finished[0]]
    per_checkpoint = {
        name: sum(call[name] for call in later) / max(1, len(grid) - 1) for name in ("seconds", "flops")
    }
    return {"started": started, "finished": [*finished[:-1], ended], "in_scorer": per_checkpoint}


def watched_scorer():
    """Gives a list that gains each call. Operations are two for each weight and token, with no attention."""
    scorer = importlib.import_module("stepgrid.scoring").Scorer
    score, calls = scorer.score, []

    def watched(self, plan):
        start = time.time()
        scores = score(self, plan)
        seconds, head = time.time() - start, self.model.get_output_embeddings().weight.numel()
        body = self.model.num_parameters() - 2 * head
        flops = 2 * (body * len(plan.tokens) + head * int(plan.scored.sum()))
        calls.append({"start": start, "seconds": seconds, "flops": flops})
        return scores

    scorer.score = watched
    return calls


if __name__ == "__main__":
    contender, run, task, output, options = json.loads(sys.argv[1])
    runner = run_stepgrid if contender == "stepgrid" else run_lm_eval
    print(json.dumps(runner(Path(run), task, Path(output), **options) | {"peak": peak_gigabytes()}))
