"""A sweep neither depends on nor changes the state of its caller's torch, and may be called from a task."""

import random
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, to_bag
from stepgrid.measures import WeightStats

from support.measures import Distance


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def logit(checkpoint):
    return checkpoint.model(torch.tensor([[1, 2]])).logits[0, -1, 3]


@pytest.fixture(scope="module")
def plain(run):
    return evaluate(run[:2], ["agreement", logit, Distance()], limit=4)


@pytest.mark.parametrize(
    "context",
    [
        pytest.param(lambda: torch.autocast("cpu", torch.bfloat16), id="autocast"),
        pytest.param(torch.inference_mode, id="inference mode"),
        pytest.param(lambda: default_dtype(torch.float64), id="a default dtype"),
        pytest.param(lambda: torch.device("meta"), id="a default device"),
    ],
)
def test_the_callers_torch_settings_change_no_number(run, plain, context):
    with context():
        assert evaluate(run[:2], ["agreement", logit, Distance()], limit=4).equals(plain)


def test_the_callers_random_numbers_are_not_disturbed(run):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: evaluate(run[:1], ["agreement", logit], limit=2)) == draws(lambda: None)


@pytest.mark.parametrize(
    "inner",
    [
        pytest.param(lambda grid: evaluate(grid, WeightStats())["weight_norm"].item(), id="evaluate"),
        pytest.param(
            lambda grid: to_bag(grid, WeightStats()).compute()[0]["metrics"]["weight_norm"], id="a bag"
        ),
    ],
)
def test_a_function_may_run_a_sweep_of_its_own(run, inner):
    folder = str(run._specs[1].source)
    assert evaluate(run[:1], lambda _: inner(LocalCheckpoints(folder)))["value"].item() == inner(run[1:2])


def test_a_sweep_inside_a_task_is_refused_a_disk_budget(run, refused):
    with refused("inside a task cannot have a disk_budget", RuntimeError):
        evaluate(run[:1], lambda own: evaluate([own], WeightStats(), disk_budget="1GB"))


def test_every_cell_draws_the_same_random_numbers(run):
    draws = evaluate(run, lambda _: random.random() + np.random.rand() + torch.rand(1))["value"]
    assert len(set(draws.values.ravel())) == 1
