"""What every recipe does with its options, and what its run records."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, recipes
from stepgrid.cli import main
from stepgrid.measures import WeightStats

from support.recipes import files_of, logged


@pytest.mark.parametrize("name", recipes.__all__)
def test_the_seed_decides_and_the_callers_is_left_alone(kitchen, unbroken, tmp_path, name):
    before = torch.get_rng_state()
    grid = kitchen.train(name, tmp_path, seed=1, steps=4)
    assert torch.equal(before, torch.get_rng_state()) and grid[0].seed == 1
    assert logged(tmp_path, "train/loss")[1] != logged(unbroken(name), "train/loss")[1]


@pytest.fixture(scope="module")
def grid(unbroken):
    return LocalCheckpoints(unbroken("GrowingTokens"))


@pytest.fixture(scope="module")
def ds(grid):
    return evaluate(grid, WeightStats(), progress=False)


def test_a_run_has_a_checkpoint_at_each_save_step_and_at_the_end_of_each_round(ds):
    assert ds["step"].values.tolist() == [0, 2, 3, 4, 6, 8]


def test_flops_follow_each_checkpoints_own_size(grid, ds):
    counts = np.array([checkpoint.model.num_parameters() for checkpoint in grid])
    assert counts[-1] > counts[0] and (ds["flops"] == 6 * counts * ds["tokens"]).all()


def test_a_run_counts_its_tokens(ds):
    assert ds["tokens"].values.ravel().tolist() == [step * 4 * 32 for step in ds["step"].values]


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
