"""When checkpoints are saved, and how the state between them is kept."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from stepgrid.recipes import _loop


@given(st.integers(2, 40), st.integers(1, 10**6))
def test_log_spacing_gives_as_many_checkpoints_as_asked_with_both_ends(count, steps):
    chosen = sorted(_loop.checkpoint_steps(f"log:{count}", steps))
    assert (chosen[0], chosen[-1], len(chosen)) == (0, steps, min(count, steps + 1))


def test_a_log_schedule_has_its_golden_steps():
    assert _loop.checkpoint_steps("log:4", 999) == {0, 9, 99, 999}


def test_a_regular_schedule_ends_with_the_last_step():
    assert _loop.checkpoint_steps(4, 10) == {0, 4, 8, 10}


def test_state_keeps_its_types(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    _loop.save({0: [weight, weight.T], "0": {"tensor": None, "x": -math.inf}}, tmp_path / "state")
    state = _loop.load(tmp_path / "state")
    assert torch.equal(state[0][1], weight.T) and state["0"] == {"tensor": None, "x": -math.inf}
