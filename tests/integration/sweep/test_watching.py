"""Following real trainers, in other processes and on a cluster."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, open_results, watch
from stepgrid.measures import TokenLoss

from support import lab, tiny
from support.gpt_files import as_dictionary
from support.watching import held_in, stop_after, wait_for

WITH_SUPPORT = os.environ | {"PYTHONPATH": str(Path(lab.__file__).parents[1])}


def test_every_checkpoint_of_a_faster_trainer_is_scored_as_it_would_be_afterwards(tmp_path, out, val):
    run, loss = tmp_path / "run", TokenLoss(val, sequence_length=16)
    command = [sys.executable, "-m", "support.trainer", run]

    def slow(checkpoint):
        """Nothing is scored until the trainer has saved, and deleted, all the rest."""
        wait_for((run.with_name("copies") / "checkpoint-16").exists)
        return 0

    with subprocess.Popen(command, env=WITH_SUPPORT) as trainer, stop_after(8):
        live = watch(run, [loss, slow], out, every=0.05)
    assert trainer.returncode == 0
    assert [path.name for path in run.iterdir()] == ["checkpoint-16"]
    later = evaluate(LocalCheckpoints(tmp_path / "copies", family="run"), loss)
    assert live["step"].values.tolist() == list(range(2, 17, 2))
    assert live["loss"].sel(task=["val"]).values.tolist() == later["loss"].values.tolist()
    assert not held_in(out)


def test_nanogpts_one_file_is_scored_at_each_step_that_it_held(tmp_path, out, val):
    run, loss = tmp_path / "out-char", TokenLoss(val, sequence_length=16)
    models = {step: tiny.model("gpt2", step, activation_function="gelu") for step in (250, 500, 750)}
    for step, model in models.items():
        torch.save(as_dictionary(model, "nanoGPT", True, step), tmp_path / f"ckpt{step}.pt")
    run.mkdir()

    def train():
        for count, step in enumerate(models, 1):
            content = (tmp_path / f"ckpt{step}.pt").read_bytes()
            with (run / "ckpt.pt").open("wb", buffering=0) as file:  # In place, and not all at once.
                file.write(content[:9999])
                time.sleep(0.2)
                file.write(content[9999:])
            wait_for(lambda count=count: len(held_in(out)) == count)
        (tmp_path / "trained").touch()

    def slow(checkpoint):
        wait_for((tmp_path / "trained").exists)
        return 0

    with ThreadPoolExecutor() as pool, stop_after(3):
        pool.submit(train)
        live = watch(run, [loss, slow], out, every=0.05)
    later = evaluate(LocalCheckpoints(tmp_path / "ckpt{step}.pt"), loss)
    assert live["step"].values.tolist() == [250, 500, 750]
    assert live["loss"].sel(task=["val"]).values.tolist() == later["loss"].values.tolist()


def test_what_a_killed_watch_held_is_scored_by_the_next(tmp_path, stepgrid, out):
    (tmp_path / "mine.py").write_text(
        "import os, time\n"
        "def score(checkpoint):\n"
        "    while checkpoint.step > 1 and 'HANGS' in os.environ: time.sleep(1)\n"
        "    return checkpoint.step\n"
    )
    for step in 1, 2, 3:
        lab.train(tmp_path / "run", step, marked=True)
    line = "run run --watch --tasks mine.py:score --output out"
    command = [sys.executable, "-m", "stepgrid", *line.split()]
    with subprocess.Popen(
        command, env=os.environ | {"HANGS": "1"}, stdout=subprocess.PIPE, text=True
    ) as first:
        try:
            assert first.stdout.readline() == "run/seed0/step1  score  value 1\n"
            assert "Another process is watching" in stepgrid(line, status=2).err
        finally:
            first.send_signal(signal.SIGKILL)
    for step in 1, 2, 3:
        lab.rotate(tmp_path / "run", step)
    printed = stepgrid(f"{line} --until-idle 0").out
    assert "step1  score" not in printed
    assert open_results(out)["value"].values.ravel().tolist() == [1, 2, 3]
    assert not (out / ".held").exists()


def test_new_runs_are_picked_up_on_a_cluster(tmp_path, out):
    def train():
        for rate in "0.1", "0.3":
            for step in 1, 2:
                lab.train(tmp_path / "runs" / f"lr{rate}", step, marked=True)
            time.sleep(1.2)  # Meanwhile the cluster has nothing to do.

    cluster = Client(processes=False, n_workers=2, dashboard_address=None, set_as_default=False)
    with cluster as client, ThreadPoolExecutor() as pool, stop_after(4):
        pool.submit(train)
        dataset = watch(tmp_path / "runs/lr{lr}", lambda own: own.step, out, client=client, every=0.05)
    assert dataset["lr"].values.tolist() == pytest.approx([0.1, 0.3])
    assert dataset["value"].squeeze().values.tolist() == [[1, 2], [1, 2]]
