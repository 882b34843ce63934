"""Curves and heat maps."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from stepgrid import to_dataset


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="module")
def figure(dataset):
    figure = dataset.dynamics.plot("acc")
    figure.savefig(io.BytesIO(), format="png")
    return figure


@pytest.fixture
def panel(figure):
    return figure.axes[0]


def test_each_task_has_a_panel(figure):
    assert [panel.get_title() for panel in figure.axes] == ["late", "$early_$"]


def test_the_legend_lists_sizes_in_order(figure):
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "70m",
        "160m",
        "1b",
        "range of seeds",
        "chance",
    ]


def test_larger_models_are_darker(panel):
    small, medium, large, _ = panel.lines
    assert sum(to_rgb(small.get_color())) > sum(to_rgb(medium.get_color())) > sum(to_rgb(large.get_color()))


def test_the_axis_of_steps_is_logarithmic_and_includes_zero(panel):
    assert panel.get_xscale() == "symlog"
    assert -1 < panel.get_xlim()[0] < 0


def test_chance_is_drawn(panel):
    assert panel.lines[3].get_ydata()[0] == 0.5


def test_a_failure_is_a_gap(panel):
    np.testing.assert_allclose(panel.lines[2].get_ydata(), [0.505, np.nan, 0.505, 0.905])


def test_a_step_that_a_model_never_had_is_no_gap(panel):
    assert panel.lines[1].get_xdata().tolist() == [0, 100, 5000]


def test_each_size_has_a_band_for_its_seeds(panel):
    assert len(panel.collections) == 3


def test_a_given_ax_is_drawn_on_with_the_chosen_x(dataset):
    figure, ax = plt.subplots()
    assert dataset.dynamics.plot("acc", x="tokens", task="late", size="70m", ax=ax) is figure
    assert ax.lines[0].get_xdata()[-1] == 1e10


def test_a_reduced_dataset_can_be_drawn(dataset):
    assert len(dataset[["acc"]].sel(task="late").mean("seed").dynamics.plot("acc").axes[0].lines) == 4


def test_one_ax_for_two_panels_is_refused(dataset, refused):
    _, ax = plt.subplots()
    with refused("2 panels to draw but 1"):
        dataset.dynamics.plot("acc", ax=ax)


def test_an_x_that_is_not_known_is_refused(dataset, refused):
    with refused("flops are not known"):
        dataset.dynamics.plot("acc", x="flops")


def test_the_heat_map_is_sorted_by_emergence(dataset):
    panel = dataset.dynamics.plot("acc", kind="heatmap", size="1b").axes[0]
    panel.figure.savefig(io.BytesIO(), format="png")
    assert [label.get_text() for label in panel.get_yticklabels()] == ["$early_$", "late"]
    np.testing.assert_allclose(panel.images[0].get_array().filled(0)[0], [0.505, 0, 0.905, 0.905])
