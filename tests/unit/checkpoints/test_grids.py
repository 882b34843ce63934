"""Grids as sequences, and the ways to choose their steps."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import Checkpoints, HubCheckpoints, PythiaCheckpoints


@pytest.fixture
def grid():
    return PythiaCheckpoints(["70m", "14m"], step=[0, 1000], seed=np.arange(2))


def test_a_grid_goes_by_size_then_seed_then_step(grid):
    assert [(c.size, c.seed, c.step) for c in grid][:3] == [("70m", 0, 0), ("70m", 0, 1000), ("70m", 1, 0)]


def test_slices_add_up_to_the_grid(grid):
    assert grid[:3] + grid[3:] == grid


def test_a_grid_survives_pickling(grid):
    assert grid == pickle.loads(pickle.dumps(grid))


def test_a_list_of_checkpoints_makes_the_same_grid(grid):
    assert grid == Checkpoints(list(grid))


def test_a_grid_contains_its_checkpoints(grid):
    assert grid[-1] in grid


def test_sel_chooses_by_labels(grid):
    assert list(grid.sel(size=14, seed=1, step=1000)) == [grid[-1]]


def test_the_frame_has_parameters_and_tokens(grid):
    assert grid.to_frame().iloc[-1][["params", "tokens"]].tolist() == [14_067_712, 2_097_152_000]


def test_the_repr_counts_checkpoints(grid):
    assert "8 checkpoints" in repr(grid)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "15m"}, "Choose from 14m, 31m"),
        ({"step": 1500}, "nearest are 512, 1000, 2000"),
        ({"seed": 10}, "Choose from 0, 1"),
        ({"size": "1b", "seed": 1}, r"Choose from 0\."),
        ({"step": []}, "selects nothing"),
        ({"size": []}, "selects nothing"),
        ({"step": range(600, 700)}, "no step in range"),
        ({"step": "early"}, "log:N"),
        ({"step": True}, "whole number"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_unknown_labels_are_refused(refused, options, message):
    with refused(message):
        PythiaCheckpoints(**options)


def test_two_checkpoints_with_the_same_labels_are_refused(refused):
    impostor = HubCheckpoints("lab/x", family="pythia", size="14m", step=0)
    with refused("Both EleutherAI/pythia-14m@step0 and lab/x@step0"):
        PythiaCheckpoints() + impostor


@pytest.mark.parametrize(
    ("step", "steps"),
    [
        (range(100, 2001), [128, 256, 512, 1000, 2000]),
        (range(0, 143001, 50000), [0, 50000, 100000]),
        ("512..2000", [512, 1000, 2000]),
        (["..2", "142000.."], [0, 1, 2, 142000, 143000]),
        ("log:5", [0, 16, 256, 6000, 143000]),
        ("5 log-spaced steps", [0, 16, 256, 6000, 143000]),
    ],
)
def test_ranges_and_log_spacing_select_steps(step, steps):
    assert PythiaCheckpoints(step=step, seed=0).steps == steps


@given(st.integers(1, 200))
def test_log_spacing_gives_as_many_as_asked(count):
    steps = PythiaCheckpoints("1b", step=f"log:{count}").steps
    assert (len(steps), steps[-1]) == (min(count, 154), 143000)


@given(st.integers(1, 154), st.integers(1, 200))
def test_split_partitions_exactly_and_keeps_options(length, n):
    grid = PythiaCheckpoints("1b", device="cuda", clean_cache=True)[:length]
    parts = grid.split(n)
    assert [c for part in parts for c in part] == list(grid)
    assert len(parts) == min(n, length)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert all(isinstance(part, PythiaCheckpoints) for part in parts)


@pytest.mark.parametrize("size", [160, "160", "160m", "160M"])
def test_a_size_may_be_spelled_as_in_lm_checkpoints(size):
    grid = PythiaCheckpoints.final_checkpoints(size=size, seed=[1])
    assert (grid[0].size, grid.checkpoints) == ("160m", [{"seed": 1, "step": PythiaCheckpoints.last_step()}])
