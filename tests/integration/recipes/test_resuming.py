"""A run that is stopped, in whatever way, keeps what was good and resumes to the same files."""

import math
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings

import pytest
import torch
from filelock import FileLock

from stepgrid import LocalCheckpoints, evaluate, recipes
from stepgrid.cli import main

from support.inside import Trainer, recipes_loop
from support.interrupting import interrupt_each_save
from support.recipes import files_of, logged, weights

# Kills itself in the middle of writing one checkpoint.
KILLED = """
import os, signal, sys
from stepgrid.cli import main
from stepgrid.recipes._trainer import Trainer

def save(self, folder, done):
    self.model.save_pretrained(folder)
    if done == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    self.tokenizer.save_pretrained(folder)

Trainer.save = save
main(sys.argv[1:])
"""


@pytest.mark.parametrize("name", recipes.__all__)
def test_a_killed_run_resumes_to_the_same_files(kitchen, unbroken, tmp_path, name):
    command = kitchen.command(name, tmp_path)
    # Sums depend on the number of threads, and Dask's nannies leave a setting for it in the environment.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(torch.get_num_threads()))
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, *command], capture_output=True, text=True, env=os.environ | threads
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    time.sleep(1)  # as a new process would take: TensorBoard orders its files by the second
    with warnings.catch_warnings(action="error"):
        assert LocalCheckpoints(tmp_path)[-1].step == 4
    assert main(command) == 0
    assert files_of(tmp_path) == files_of(unbroken(name))
    assert logged(tmp_path, "train/loss") == logged(unbroken(name), "train/loss")
    assert not (tmp_path / "resume.safetensors").exists() and not (tmp_path / ".partial").exists()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in recipes.__all__),
        ("GrowingTokens", {"vocabulary": "bpe-slices", "growth": "exponential", "min_frequency": 2}),
        ("GrowingTokens", {"lines_per_round": 30, "across_spaces": True, "autocast": True}),
        ("Simplify", {"optimizer": "adam", "copy_steps": 0, "batch_size": 2, "steps": 4}),
    ],
)
def test_a_run_stopped_after_every_step_is_the_same(kitchen, tmp_path, monkeypatch, name, changes):
    kitchen.train(name, tmp_path / "whole", **changes)
    monkeypatch.setattr(recipes_loop, "_MOST_LOST", 0)
    interrupt_each_save(monkeypatch)
    steps = LocalCheckpoints(tmp_path / "whole")[-1].step
    for _ in range(steps + 1):
        with pytest.raises(KeyboardInterrupt, match="again to resume"):
            kitchen.train(name, tmp_path / "broken", **changes)
    assert files_of(tmp_path / "broken") == files_of(tmp_path / "whole")


@pytest.mark.parametrize("name", recipes.__all__)
def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    kitchen, tmp_path, monkeypatch, capsys, name
):
    update, calls = Trainer.update, []

    def spoiled(self, loss, rate):
        calls.append(rate)
        return update(self, loss * (math.nan if len(calls) == 5 else 1), rate)

    monkeypatch.setattr(Trainer, "update", spoiled)
    assert main(kitchen.command(name, tmp_path)) == 1
    assert "step 5" in (said := capsys.readouterr().err) and "checkpoint-4 is kept" in said
    assert LocalCheckpoints(tmp_path)[-1].step == 4
    assert all(weight.isfinite().all() for weight in weights(tmp_path, 4).values())


@pytest.mark.parametrize("name", recipes.__all__)
def test_weights_that_overflow_are_never_saved(kitchen, tmp_path, refused, name):
    with refused("NaN or infinite.*lower learning_rate", RuntimeError):
        kitchen.train(name, tmp_path, learning_rate=1e30, save_steps=1)
    assert (
        evaluate(LocalCheckpoints(tmp_path), "agreement", limit=2, progress=False)["status"] == "done"
    ).all()


def test_a_full_disk_leaves_no_half_checkpoint(kitchen, unbroken, tmp_path, monkeypatch, refused):
    save = Trainer.save

    def full(self, folder, done):
        save(self, folder, done)
        if done == 4:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, refused("No space.*again to resume", OSError):
        patch.setattr(Trainer, "save", full)
        kitchen.train("Multitask", tmp_path)
    assert [checkpoint.step for checkpoint in LocalCheckpoints(tmp_path)] == [0, 2]
    kitchen.train("Multitask", tmp_path)
    assert files_of(tmp_path) == files_of(unbroken("Multitask"))


@pytest.fixture
def run(unbroken, tmp_path):
    """A copy of a finished run."""
    return shutil.copytree(unbroken("Multitask"), tmp_path / "run")


@pytest.fixture
def untouched(run):
    """Fails the test that changes any file of the run."""
    before = files_of(run, "**/*")
    yield
    assert files_of(run, "**/*") == before


@pytest.fixture
def data(kitchen, tmp_path):
    """The run's examples, in another place."""
    data = tmp_path / "moved.jsonl"
    data.write_text((kitchen.folder / "pairs.jsonl").read_text())
    return data


def test_a_finished_run_is_recognised_though_its_data_has_moved(kitchen, run, data, untouched):
    assert len(kitchen.train("Multitask", run, examples=data)) == 5


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("SpanCorruption", {}, "its recipe is multitask"),
        ("Multitask", {"seed": 1, "steps": 9}, "its steps is 8, not 9; its seed is 0, not 1"),
    ],
)
def test_a_run_with_another_recipe_or_other_options_is_refused(
    kitchen, run, untouched, refused, name, changes, message
):
    with refused(message, FileExistsError):
        kitchen.train(name, run, **changes)


def test_a_run_on_other_data_is_refused(kitchen, run, data, untouched, refused):
    data.write_text(data.read_text().replace("cat", "dog"))
    with refused(r"its examples \(.*pairs.jsonl\) had other content", FileExistsError):
        kitchen.train("Multitask", run, examples=data)


def test_a_run_from_another_model_is_refused(kitchen, run, untouched, refused):
    with refused("its model", FileExistsError):
        kitchen.train("Multitask", run, model=run / "checkpoint-2")


def test_a_folder_of_other_files_is_refused(kitchen, tmp_path, data, untouched, refused):
    with refused("not a recipe's run: moved.jsonl, run", FileExistsError):
        kitchen.train("Multitask", tmp_path)


def test_a_file_in_place_of_a_folder_is_refused(kitchen, data, untouched, refused):
    with refused("is a file", FileExistsError):
        kitchen.train("Multitask", data)


def test_a_run_that_another_process_holds_is_refused(kitchen, run, untouched, refused):
    with FileLock(run / ".lock"), refused("Another process", FileExistsError):
        kitchen.train("Multitask", run)


def test_a_run_that_lost_its_state_is_not_trained_over(kitchen, run, refused):
    shutil.rmtree(run / "checkpoint-8")
    with refused("has lost resume.safetensors", RuntimeError):
        kitchen.train("Multitask", run)


def test_a_run_with_a_damaged_state_is_not_trained_over(kitchen, run, refused):
    shutil.rmtree(run / "checkpoint-8")
    (run / "resume.safetensors").write_bytes(b"\x80\x04cut short")
    with refused("is damaged", RuntimeError):
        kitchen.train("Multitask", run)
