"""The order in which a sweep scores its checkpoints: coarse to fine."""

import numpy as np
import pytest

from stepgrid import PythiaCheckpoints
from stepgrid.sweep.planning._order import coarse_to_fine


@pytest.fixture(scope="module")
def order():
    return coarse_to_fine(PythiaCheckpoints(seed=[0, 1])._specs)


def test_the_last_and_first_steps_of_every_run_come_first(order):
    assert [(s.seed, s.step) for s in order[:4]] == [(0, 143000), (1, 143000), (0, 0), (1, 0)]


def test_the_first_few_checkpoints_span_the_run_on_both_scales(order):
    early = sorted(spec.step for spec in order[:18] if spec.seed == 0)
    assert sum(step < 1000 for step in early) >= 3
    assert max(np.diff(early)) < 143000 / 2


def test_no_checkpoint_is_left_out(order):
    assert len(set(order)) == 308
