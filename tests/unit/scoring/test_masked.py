"""Pseudo-log-likelihood, against one mask at a time."""

import pytest

from stepgrid import LocalCheckpoints

from support import tiny
from support.any_model import assert_masked_scores_equal_the_plain_loop


@pytest.mark.parametrize("form", ["original", "l2r"])
def test_both_forms_equal_the_plain_loop(tmp_path, form):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1], "bert"))
    assert_masked_scores_equal_the_plain_loop(grid, form, tmp_path)
