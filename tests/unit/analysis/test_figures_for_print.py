"""Bands, axes, fonts and ticks."""

from itertools import pairwise, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from stepgrid import StepgridWarning, to_dataset

from support.curves import PAPER_STEPS

SIZES = {"14m": 14e6, "410m": 410e6, "12b": 12e9}


@pytest.fixture(scope="module")
def dataset():
    rows = [
        {"size": size, "params": params, "step": step, "tokens": step * 2**21, "task": task}
        | {"acc": level * np.log10(params * (step + 1)) / 20, "acc_stderr": 0.02, "loss": 9 - level}
        for (size, params), step, (task, level) in product(
            SIZES.items(),
            PAPER_STEPS,
            {"determiner_noun_agreement[limit=50]": 1, "b": 0.5, "c": 0.2, "d": 0.1}.items(),
        )
        if size != "12b" or step < 100_000
    ]
    return to_dataset(pd.DataFrame(rows).assign(family="runs"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_one_seed_has_a_band_of_its_standard_error(dataset):
    figure = dataset.dynamics.plot("acc", task="b", size="14m")
    band, line = (
        figure.axes[0].collections[0].get_paths()[0].vertices[:, 1],
        figure.axes[0].lines[0].get_ydata(),
    )
    assert (band.min(), band.max()) == pytest.approx((line.min() - 0.02, line.max() + 0.02))
    assert "± standard error" in [text.get_text() for text in figure.legends[0].texts]


def test_each_metric_shares_a_y_axis_of_its_own(dataset):
    axes = dataset.dynamics.plot(["acc", "loss"], task=["b", "c"], sharey=True, xscale="linear").axes
    assert axes[0].get_ylim() == axes[1].get_ylim() != axes[2].get_ylim() == axes[3].get_ylim()
    assert {panel.get_xscale() for panel in axes} == {"linear"}


def test_against_parameters_each_size_is_at_its_own_last_step(dataset):
    with pytest.warns(StepgridWarning, match="runs 12b has had less training"):
        [line] = dataset.dynamics.plot("acc", task="b", x="params").axes[0].lines
    ends = np.log10(np.array([*SIZES.values()]) * [143_001, 143_001, 93_001]) / 40
    np.testing.assert_allclose(line.get_data(), [[*SIZES.values()], ends])
    [line] = dataset.dynamics.plot("acc", task="b", x="params", step=0).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), np.log10([*SIZES.values()]) / 40)


@pytest.mark.parametrize(
    "options", [{}, {"xscale": "linear"}, {"x": "tokens"}, {"x": "flops"}, {"x": "params"}]
)
def test_nothing_collides_at_a_columns_width(dataset, options):
    figure = dataset.dynamics.plot("acc", width=3.25, **options)
    figure.draw_without_rendering()
    assert figure.get_figwidth() == 3.25
    for texts in (
        [panel.title for panel in figure.axes[:2]],
        *(panel.get_xticklabels() for panel in figure.axes),
    ):
        boxes = [text.get_window_extent() for text in texts]
        assert len(boxes) >= 2
        assert all(left.x0 >= 0 and left.x1 < right.x0 for left, right in pairwise(boxes))


def test_fonts_are_embedded_as_truetype(dataset, tmp_path):
    dataset.dynamics.plot("acc", task="b").savefig(tmp_path / "a.pdf")
    content = (tmp_path / "a.pdf").read_bytes()
    assert (b"/FontFile2" in content, b"/Type3" in content, plt.rcParams["pdf.fonttype"]) == (True, False, 3)


@pytest.mark.parametrize("kind", ["curves", "heatmap"])
def test_twelve_tasks_fit_a_column_of_a_page(kind):
    rows = [(f"determiner-noun agreement {n}", step, step / 20) for n in range(12) for step in (0, 1, 10)]
    scores = to_dataset(pd.DataFrame(rows, columns=["task", "step", "acc"]))
    figure = scores.dynamics.plot("acc", kind=kind, width=3.25)
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert drawn.x0 >= 0 and drawn.x1 <= 3.25 and figure.get_figheight() <= 8
