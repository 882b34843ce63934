"""Evaluating, editing, failing, retraining, rotating, damaging and housekeeping, in random order."""

import pytest

from support.store_model import Walk


@pytest.mark.parametrize("seed", range(5))
def test_the_store_shows_what_a_simple_model_of_it_does(tmp_path, seed):
    assert Walk(tmp_path, seed).take(60).total() == 60
