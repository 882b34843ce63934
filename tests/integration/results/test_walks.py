"""Evaluating, editing, failing, retraining, rotating, damaging and housekeeping, in random order."""

import pytest

from support.store_model import Walk


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 5))])
def test_the_store_shows_what_a_simple_model_of_it_does(tmp_path, seed):
    assert Walk(tmp_path, seed).take(60).total() == 60


def test_dropping_a_failure_beside_a_merged_result_leaves_nothing_pending(tmp_path):
    """In this walk, only the dropped records say that the merged result's weights are the latest."""
    assert Walk(tmp_path, 39).take(100).total() == 100
