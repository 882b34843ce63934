"""Curves along a hyperparameter, or any other numeric coordinate."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from stepgrid import to_dataset
from stepgrid.analysis import plot

RATES = 1e-2, 1e-4, 1e-3


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


@pytest.fixture
def runs():
    """Its loss is the rate plus the step, plus 100 for sgd. The two seeds lie 1 to either side."""
    rows = [
        (f"runs[lr={lr:g},optimizer={optimizer}]", seed, step, lr + step + shift + 2 * seed - 1)
        for lr in RATES
        for optimizer, shift in (("adam", 0), ("sgd", 100))
        for seed in (0, 1)
        for step in range(10)
    ]
    table = pd.DataFrame([*rows, ("baseline", 0, 9, 7.0)], columns=["family", "seed", "step", "loss"])
    return to_dataset(table.assign(task="val"))


def curves_in(figure):
    return {line.get_label(): line.get_xydata().T.tolist() for line in figure.axes[0].lines}


def test_families_that_differ_only_in_it_make_one_curve(runs):
    figure = plot(runs, "loss", x="lr", step=9)
    assert curves_in(figure) == {
        f"runs[step=9,optimizer={optimizer}]": [
            sorted(RATES),
            pytest.approx([lr + base for lr in sorted(RATES)]),
        ]
        for optimizer, base in (("adam", 9), ("sgd", 109))
    }
    panel = figure.axes[0]
    assert (panel.get_xlabel(), panel.get_xscale(), len(panel.collections)) == ("lr", "log", 2)
    assert [label.get_text() for label in panel.get_xticklabels()] == ["0.0001", "0.001", "0.01"]


def test_six_steps_are_drawn_unless_some_are_selected(runs):
    drawn = curves_in(plot(runs, "loss", x="lr", optimizer="adam"))
    assert [round(values[0]) for _, values in drawn.values()] == [0, 2, 4, 5, 7, 9]
    assert len(curves_in(plot(runs, "loss", x="lr", optimizer="adam", step=range(8)))) == 8


def test_a_coordinate_of_ones_own_serves_too(runs):
    adam = runs.sel(family=runs["optimizer"] == "adam")
    [(positions, _)] = curves_in(
        plot(adam.assign_coords(shift=adam["lr"] - 1), "loss", x="shift", step=1)
    ).values()
    assert positions == [lr - 1 for lr in sorted(RATES)]
    by_epoch = plot(adam.assign_coords(epoch=adam["step"] / 2), "loss", x="epoch", xscale="linear")
    assert by_epoch.axes[0].lines[0].get_xdata().max() == 4.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "optimizer"}, "needs numbers.*hue='optimizer'"),
        ({"x": "lrr"}, "x cannot be 'lrr'.* lr"),
        ({"x": "lr", "kind": "heatmap"}, "only for curves"),
        ({"x": "lr", "family": "baseline"}, "None of the selected families"),
    ],
)
def test_what_cannot_be_an_axis_is_refused(runs, refused, options, message):
    with refused(message):
        plot(runs, "loss", **options)
