"""Directions after arithmetic, emergence in noise, and means over seeds that end at different steps."""

import numpy as np
import pandas as pd
import pytest

from stepgrid import to_dataset


@pytest.fixture
def rising():
    rows = {
        "step": [1, 10, 100, 1000],
        "task": "piqa",
        "acc": [0.5, 0.4, 0.7, 0.9],
        "gold_prob": [0.9, 0.1, 0.5, 0.2],
    }
    return to_dataset(pd.DataFrame(rows))


@pytest.mark.parametrize("made", [lambda acc: 1 - acc, lambda acc: 100 * acc, lambda acc: -np.log(acc)])
def test_a_metric_made_from_another_improves_with_it(rising, made):
    rising["acc_made"] = made(rising["acc"])
    assert rising.dynamics.decline("acc_made")["best_step"].item() == 1000
    assert rising.dynamics.decline("acc_made", step=[1])["drop"].item() == 0
    assert rising.dynamics.emergence("acc_made")["step"].item() in (100, 1000)


@pytest.mark.parametrize(
    "made",
    [
        lambda ds: ds.assign(err=abs(ds["acc"] - 0.6)),
        lambda ds: ds.assign(err=2 - ds["acc"] - ds["gold_prob"]),
        lambda ds: (1 - ds["acc"]).to_dataset(name="err"),
    ],
)
def test_a_direction_that_cannot_be_told_must_be_stated(rising, refused, made):
    dataset = made(rising)
    with refused("Pass higher_is_better"):
        dataset.dynamics.decline("err")
    dataset["err"].attrs["higher_is_better"] = False
    assert dataset.dynamics.decline("err")["best"].item() == dataset["err"].min()


@pytest.mark.parametrize(("last", "step"), [(0.53, np.nan), (0.6, 10)])
def test_a_curve_emerges_only_if_it_ends_clear_of_chance(last, step):
    dataset = to_dataset(
        pd.DataFrame({"step": [1, 10], "task": "piqa", "acc": [0.5, last], "acc_stderr": 0.02})
    )
    np.testing.assert_equal(dataset.dynamics.emergence("acc")["step"].item(), step)
    [panel, _] = dataset.dynamics.plot("acc", kind="heatmap").axes
    assert len(panel.collections[0].get_offsets()) == (step == 10)


def flat_seeds(*steps):
    rows = [(seed, step, 0.8 - 0.4 * seed) for seed, own in enumerate(steps) for step in own]
    return to_dataset(pd.DataFrame(rows, columns=["seed", "step", "acc"]))


@pytest.mark.parametrize("other", [[100, 200, 300, 400], [150, 250], [50, 100, 150, 200]])
def test_seeds_with_different_steps_draw_no_change_that_none_has(other):
    lines = flat_seeds([100, 200], other).dynamics.plot("acc").axes[0].lines
    mean, *seeds = [(list(line.get_xdata()), set(np.round(line.get_ydata(), 6))) for line in lines]
    shared = sorted({100, 200} & set(other))
    assert mean == (shared, {0.6} if shared else set())
    assert seeds == [([100, 200], {0.8}), (other, {0.4})]


def test_a_heat_map_shows_only_the_steps_that_all_seeds_have():
    image = flat_seeds([100, 200], [100, 200, 300]).dynamics.plot("acc", kind="heatmap").axes[0].images[0]
    np.testing.assert_allclose(image.get_array().filled(np.nan), [[0.6, 0.6, np.nan]])
