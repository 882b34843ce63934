"""The loop that the recipes share."""

import dataclasses
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import LocalCheckpoints, evaluate, recipes
from stepgrid.cli._main import main
from stepgrid.measures import WeightStats
from stepgrid.recipes import _loop, _state
from stepgrid.recipes._trainer import Trainer

from support.recipes import files_of, logged, weights

# Kills itself in the middle of writing one checkpoint.
KILLED = """
import os, signal, sys
from stepgrid.cli._main import main
from stepgrid.recipes._trainer import Trainer

def save(self, folder, done):
    self.model.save_pretrained(folder)
    if done == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    self.tokenizer.save_pretrained(folder)

Trainer.save = save
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def unbroken(kitchen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")

    def run(name):
        kitchen.train(name, folder / name)
        return folder / name

    return run


def interrupt_each_save(monkeypatch):
    save = _loop._save

    def stop(trainer, folder, step, *rest, **options):
        save(trainer, folder, step, *rest, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(_loop, "_save", stop)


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
    monkeypatch.setattr(_loop, "_MOST_LOST", 0)
    interrupt_each_save(monkeypatch)
    steps = LocalCheckpoints(tmp_path / "whole")[-1].step
    for _ in range(steps + 1):
        with pytest.raises(KeyboardInterrupt, match="again to resume"):
            kitchen.train(name, tmp_path / "broken", **changes)
    assert files_of(tmp_path / "broken") == files_of(tmp_path / "whole")


@pytest.mark.parametrize("name", recipes.__all__)
def test_the_seed_decides_and_the_callers_is_left_alone(kitchen, unbroken, tmp_path, name):
    before = torch.get_rng_state()
    grid = kitchen.train(name, tmp_path, seed=1, steps=4)
    assert torch.equal(before, torch.get_rng_state()) and grid[0].seed == 1
    assert logged(tmp_path, "train/loss")[1] != logged(unbroken(name), "train/loss")[1]


def test_a_run_is_a_grid_with_token_counts(unbroken):
    grid = LocalCheckpoints(unbroken("GrowingTokens"))
    ds = evaluate(grid, WeightStats(), progress=False)
    assert ds["step"].values.tolist() == [0, 2, 3, 4, 6, 8]  # and the end of each round
    counts = np.array([checkpoint.model.num_parameters() for checkpoint in grid])
    assert counts[-1] > counts[0] and (ds["flops"] == 6 * counts * ds["tokens"]).all()
    assert ds["tokens"].values.ravel().tolist() == [step * 4 * 32 for step in ds["step"].values]


@given(st.integers(2, 40), st.integers(1, 10**6))
def test_log_spaced_checkpoints(count, steps):
    chosen = sorted(_loop.checkpoint_steps(f"log:{count}", steps))
    assert (chosen[0], chosen[-1], len(chosen)) == (0, steps, min(count, steps + 1))


def test_schedules():
    assert _loop.checkpoint_steps("log:4", 999) == {0, 9, 99, 999}
    assert _loop.checkpoint_steps(4, 10) == {0, 4, 8, 10}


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


def test_another_run_in_the_folder_is_refused_and_left_alone(kitchen, unbroken, tmp_path, refused):
    run = shutil.copytree(unbroken("Multitask"), tmp_path / "run")
    before, data = files_of(run, "**/*"), tmp_path / "moved.jsonl"
    data.write_text((kitchen.folder / "pairs.jsonl").read_text())
    assert len(kitchen.train("Multitask", run, examples=data)) == 5  # the same content, and nothing to do
    data.write_text(data.read_text().replace("cat", "dog"))
    for name, changes, message in [
        ("SpanCorruption", {}, "its recipe is multitask"),
        ("Multitask", {"seed": 1, "steps": 9}, "its steps is 8, not 9; its seed is 0, not 1"),
        ("Multitask", {"examples": data}, r"its examples \(.*pairs.jsonl\) had other content"),
        ("Multitask", {"model": run / "checkpoint-2"}, "its model"),
    ]:
        with refused(message, FileExistsError):
            kitchen.train(name, run, **changes)
    for place, message in (tmp_path, "not a recipe's run: moved.jsonl, run"), (data, "is a file"):
        with refused(message, FileExistsError):
            kitchen.train("Multitask", place)
    with FileLock(run / ".lock"), refused("Another process", FileExistsError):
        kitchen.train("Multitask", run)
    assert files_of(run, "**/*") == before


def test_a_lost_or_damaged_state_is_not_trained_over(kitchen, unbroken, tmp_path, refused):
    run = shutil.copytree(unbroken("Multitask"), tmp_path / "run")
    shutil.rmtree(run / "checkpoint-8")
    with refused("has lost resume.safetensors", RuntimeError):
        kitchen.train("Multitask", run)
    (run / "resume.safetensors").write_bytes(b"\x80\x04cut short")
    with refused("is damaged", RuntimeError):
        kitchen.train("Multitask", run)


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


def test_state_keeps_its_types(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    _state.save({0: [weight, weight.T], "0": {"tensor": None, "x": -math.inf}}, tmp_path / "state")
    state = _state.load(tmp_path / "state")
    assert torch.equal(state[0][1], weight.T) and state["0"] == {"tensor": None, "x": -math.inf}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        *(
            (name, {"corpus": "empty.txt"}, "holds no text")
            for name in ("GrowingTokens", "SpanCorruption", "Simplify")
        ),
        ("Multitask", {"examples": "empty.csv"}, "no rows"),
        ("GrowingTokens", {"corpus": "title.txt", "drop_titles": True}, "holds no text once"),
        ("GrowingTokens", {"sequence_length": 10_000}, "too few for one row"),
        ("GrowingTokens", {"width": 15}, "multiple of heads"),
        ("GrowingTokens", {"vocabulary": "grow"}, "Choose from grown"),
        ("GrowingTokens", {"vocabulary": "characters", "merges": 5}, "merges has no effect"),
        ("GrowingTokens", {"warmup_steps": 3}, "whole round"),
        ("GrowingTokens", {"steps": 3}, "would never grow"),
        ("GrowingTokens", {"corpus": "."}, "lies inside the corpus"),
        ("Multitask", {"warmup_steps": 8}, "leaves none"),
        ("SpanCorruption", {"sequence_length": 12}, "too short for one span"),
        ("SpanCorruption", {"sequence_length": 200}, "at most 128"),
        ("SpanCorruption", {"sentinels": 1}, "2 spans"),
        ("SpanCorruption", {"corpus": "title.txt", "split": (1, 0, 0)}, "too few for one window"),
        ("SpanCorruption", {"model": "masked"}, "needs a causal or prefix model"),
        ("SpanCorruption", {"corpus": "large.bin"}, "token id 600"),
        ("Multitask", {"sequence_length": 5}, "Every training example is too long"),
        ("Multitask", {"split": (0, 1, 1)}, "nothing to train on"),
        ("Multitask", {"learning_rate": math.nan}, "learning_rate must be a number"),
        ("Multitask", {"save_steps": "log"}, "unless it is 'log:N'"),
        ("Multitask", {"steps": None}, "steps must be"),
        ("Simplify", {"k": 1}, "2 or more"),
        ("Simplify", {"max_tokens": 90}, "Lower max_tokens"),
        ("Simplify", {"model": "masked"}, "can generate"),
        ("Simplify", {"fluency_model": "masked"}, "must be a causal"),
        ("Simplify", {"entity_model": "masked"}, "must be a token classifier"),
        ("Simplify", {"exempt_entities": ["PERSON"]}, "Choose from NUMBER, PER"),
        ("Simplify", {"total": "product", "guardrail_weight": 2}, "no weights"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    kitchen, tmp_path, monkeypatch, refused, name, changes, message
):
    monkeypatch.chdir(tmp_path)
    for file, text in {"empty.txt": " \n", "empty.csv": "input,target\n", "title.txt": " = A = "}.items():
        (tmp_path / file).write_text(text)
    (tmp_path / "large.bin").write_bytes(
        (600).to_bytes(2, "little") * 500
    )  # known to the model, not its tokenizer
    (tmp_path / "masked").symlink_to(kitchen.folder / "masked")
    with refused(message):
        kitchen.train(name, "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"betas": (0.5, 0.9)},
        {"weight_decay": 1},
        {"max_grad_norm": 1e-9},
        {"warmup_steps": 2},
        {"autocast": True},
    ],
    ids=lambda changes: next(iter(changes)),
)
@pytest.mark.parametrize("name", ["GrowingTokens", "Multitask", "Simplify"])
def test_no_option_is_ignored(kitchen, unbroken, tmp_path, name, changes):
    kitchen.train(name, tmp_path, eval_steps=3, **changes)
    assert files_of(tmp_path, "checkpoint-8/*.safetensors") != files_of(
        unbroken(name), "checkpoint-8/*.safetensors"
    )
    tag = {"GrowingTokens": "bits_per_byte", "Multitask": "loss", "Simplify": "reward"}[name]
    assert list(logged(tmp_path, f"validation/{tag}"))[:3] == [0, 3, 6]


@pytest.mark.parametrize("name", recipes.__all__)
def test_every_option_has_a_flag_and_is_recorded(unbroken, capsys, name):
    recipe = getattr(recipes, name)
    with pytest.raises(SystemExit):
        main(["train", recipe._name, "--help"])
    said, about = capsys.readouterr().out, json.loads((unbroken(name) / "run.json").read_text())
    for field in dataclasses.fields(recipe):
        assert field.name.replace("_", "-") in said and field.name in about["options"] | about["sources"]


def test_a_missing_extra_is_named(kitchen, tmp_path, monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "unidecode", None)
    with refused(r"needs unidecode.*stepgrid\[recipes\]", RuntimeError):
        kitchen.train("GrowingTokens", tmp_path)
