"""docs/own-runs.md, from training to the figure."""

import json

import matplotlib.image
import pytest

from stepgrid import open_results

from support import manual


def test_the_page_goes_from_a_trainer_to_a_figure(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.furnish(tmp_path, shared)
    manual.follow(manual.DOCS / "own-runs.md")
    assert matplotlib.image.imread("own-runs.png").std() > 0
    loss = open_results("results", step=120)["loss"].squeeze()
    assert (loss["lr"].values.tolist(), loss["seed"].values.tolist()) == ([0.001, 0.01], [0, 1])
    assert (loss.sel(task="held_out").diff("family") < 0).all()
    state = json.loads((tmp_path / "runs/lr1e-2/seed1/checkpoint-120/trainer_state.json").read_text())
    assert loss.sel(task="training", seed=1)[1].item() == pytest.approx(state["log_history"][-1]["loss"])
