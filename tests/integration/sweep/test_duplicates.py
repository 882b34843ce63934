"""A sweep notices the identical checkpoints that an audit would."""

import shutil

import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, audit, evaluate

from support import tiny


def test_evaluate_warns_of_the_duplicates_that_audit_finds(tmp_path, recwarn):
    folder = tiny.run(tmp_path / "run", [0, 5])
    shutil.copytree(folder / "checkpoint-0", folder / "checkpoint-1")
    evaluate(LocalCheckpoints(folder), "agreement", tmp_path / "out", limit=2)
    assert not [w for w in recwarn if w.category is StepgridWarning]
    shutil.copytree(folder / "checkpoint-5", folder / "checkpoint-9")
    grid = LocalCheckpoints(folder)
    assert audit(grid)["finding"].tolist() == ["expected"] * 2 + ["identical_weights"] * 2
    with pytest.warns(StepgridWarning, match="step5 = run/seed0/step9"):
        dataset = evaluate(grid, "agreement", tmp_path / "out", limit=2)
    assert [name[-5:] for name in dataset["same_weights_as"].values.ravel()] == [
        "step1",
        "step0",
        "step9",
        "step5",
    ]
