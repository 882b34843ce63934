"""A run whose step 1 is another run's step 0, and not its own."""

import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, audit, evaluate
from stepgrid.measures import WeightStats

from support import tiny


def two_runs(folder, second):
    """The first run stays at weights 0. `second` gives the other run's weights at steps 0 and 1."""
    for seed, weights in enumerate([(0, 0), second]):
        for step, own in enumerate(weights):
            tiny.save(folder / f"seed{seed}" / f"checkpoint-{step}", tiny.model(seed=own))
    return LocalCheckpoints(folder / "seed{seed}")


def test_audit_flags_it(tmp_path):
    findings = audit(two_runs(tmp_path, (1, 0))).query("finding != 'expected'")
    assert findings[["seed", "step", "finding"]].values.tolist() == [[1, 1, "foreign_start"]]


def test_a_sweep_and_twins_flag_it(tmp_path):
    with pytest.warns(StepgridWarning, match="identical weight file"):
        twins = evaluate(two_runs(tmp_path, (1, 0)), WeightStats()).dynamics.twins()
    assert twins[["seed", "step", "expected"]].values.tolist() == [[0, 1, True], [1, 1, False]]


@pytest.mark.filterwarnings("error::stepgrid.StepgridWarning")
def test_runs_that_share_their_start_are_expected(tmp_path):
    grid = two_runs(tmp_path, (0, 0))
    assert set(audit(grid)["finding"]) == {"expected"}
    assert evaluate(grid, WeightStats()).dynamics.twins()["expected"].all()
