import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from stepgrid import evaluate, to_dataset
from stepgrid.cli._main import main


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


@pytest.fixture
def dataset():
    labels = [["1b", "70m", "160m"], [0, 1], [0, 1, 100, 5000], ["late", "$early_$"]]
    frame = pd.MultiIndex.from_product(labels, names=["size", "seed", "step", "task"]).to_frame(index=False)
    learned = frame["step"] >= np.where(frame["task"] == "late", 5000, 100)
    frame = frame.assign(
        acc=0.5 + 0.4 * learned + 0.01 * frame["seed"], tokens=frame["step"] * 2e6, status="done"
    )
    frame.loc[(frame["size"] == "1b") & (frame["step"] == 1), ["status", "acc"]] = "failed", np.nan
    made = to_dataset(frame.query("not (size == '160m' and step == 1)")).assign_coords(
        chance=("task", [0.5, 0.5])
    )
    made["acc"].attrs["higher_is_better"] = 1
    return made


def test_curves(dataset):
    figure = dataset.dynamics.plot("acc")
    figure.savefig(io.BytesIO(), format="png")
    assert [panel.get_title() for panel in figure.axes] == ["late", "$early_$"]
    panel = figure.axes[0]
    small, medium, large, chance = panel.lines
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "70m",
        "160m",
        "1b",
        "range of seeds",
        "chance",
    ]
    assert sum(to_rgb(small.get_color())) > sum(to_rgb(medium.get_color())) > sum(to_rgb(large.get_color()))
    assert (panel.get_xscale(), -1 < panel.get_xlim()[0] < 0, chance.get_ydata()[0]) == ("symlog", True, 0.5)
    np.testing.assert_allclose(large.get_ydata(), [0.505, np.nan, 0.505, 0.905])  # a failure is a gap
    assert medium.get_xdata().tolist() == [0, 100, 5000]  # a step that it never had is not
    assert len(panel.collections) == 3


def test_ax_other_axes_and_reduced_datasets(dataset, refused):
    figure, ax = plt.subplots()
    assert dataset.dynamics.plot("acc", x="tokens", task="late", size="70m", ax=ax) is figure
    assert ax.lines[0].get_xdata()[-1] == 1e10
    assert len(dataset[["acc"]].sel(task="late").mean("seed").dynamics.plot("acc").axes[0].lines) == 4
    with refused("2 panels to draw but 1"):
        dataset.dynamics.plot("acc", ax=ax)
    with refused("flops are not known"):
        dataset.dynamics.plot("acc", x="flops")


def test_the_heat_map_is_sorted_by_emergence(dataset):
    panel = dataset.dynamics.plot("acc", kind="heatmap", size="1b").axes[0]
    panel.figure.savefig(io.BytesIO(), format="png")
    assert [label.get_text() for label in panel.get_yticklabels()] == ["$early_$", "late"]
    np.testing.assert_allclose(panel.images[0].get_array().filled(0)[0], [0.505, 0, 0.905, 0.905])


def test_the_command(run, tmp_path):
    evaluate(run, "agreement", tmp_path, limit=4)
    for name, flags, status in (("a.png", [], 0), ("b.svg", ["--kind", "heatmap"], 0), ("c.doc", [], 2)):
        assert main(["plot", str(tmp_path), "--output", str(tmp_path / name), *flags]) == status
        assert (tmp_path / name).exists() == (status == 0)
