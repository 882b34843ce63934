"""Bisection finds what `emergence` would, from a few checkpoints."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, locate, open_results
from stepgrid.analysis import Level, emergence

from support import lab
from support.bisection import bisect

UP = {"higher_is_better": True, "progress": False}


@settings(max_examples=300)
@given(
    rises=st.dictionaries(st.integers(0, 153), st.floats(0, 1), max_size=154),
    threshold=st.none() | st.floats(0, 3),
    fraction=st.floats(0.01, 1),
    chance=st.just(np.nan) | st.floats(0, 1),
    up=st.sampled_from([1, -1]),
)
def test_on_154_steps_it_equals_emergence_from_at_most_14(rises, threshold, fraction, chance, up):
    curve = up * np.cumsum([rises.get(place, 0.0) for place in range(154)])
    threshold = None if threshold is None else up * threshold
    search, bracket, dissenting = bisect(curve, Level(threshold, fraction, up * chance, up, in_logs=False))
    rule = {"threshold": threshold, "fraction": fraction, "chance": up * chance, "higher_is_better": up > 0}
    expected = emergence(xr.Dataset({"m": ("step", curve)}, {"step": range(154)}), "m", **rule)
    before, first = (np.nan if place is None or bracket[1] is None else place for place in bracket)
    np.testing.assert_equal([before, first], [expected["before"].item(), expected["step"].item()])
    assert search.n_scored <= 14
    assert not dissenting


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in 0, 1:
        lab.new_run(folder / f"seed{seed}", range(0, 1540, 10), weights=seed)
    return LocalCheckpoints(folder / "seed{seed}", family="runs")


def rising(checkpoint):
    return float(np.tanh((checkpoint.step - 300 - 800 * checkpoint.seed) / 55 - 0.1))


def test_each_run_is_bisected_and_only_what_was_scored_is_stored(grid, out):
    with lab.unwarned():
        found = locate(grid, rising, "value", output_dir=out, **UP).squeeze()
        again = locate(grid, rising, "value", output_dir=out, **UP).squeeze()
    assert (found["before"].values.tolist(), found["step"].values.tolist()) == ([300, 1100], [310, 1110])
    assert found["n_scored"].max() <= 14
    statuses = open_results(out)["status"].values.ravel().tolist()
    assert (statuses.count("done"), statuses.count("pending")) == (found["n_scored"].sum(), 0)
    assert again.drop_vars("n_scored").identical(found.drop_vars("n_scored"))
    assert again["n_scored"].values.tolist() == [0, 0]


def test_stored_results_narrow_the_search(grid, out):
    evaluate(grid.sel(seed=0, step=[0, 290, 320, 1530]), rising, out, progress=False)
    found = locate(grid.sel(seed=0), rising, "value", threshold=0, output_dir=out, **UP)
    assert (found["step"].item(), found["n_scored"].item()) == (310, 4)


def test_a_curve_that_falls_back_is_warned_about(grid):
    with pytest.warns(StepgridWarning, match="does not cross the level just once.*at step 300"):
        found = locate(grid.sel(seed=0), lambda own: int(own.step == 300 or own.step > 310), "value", **UP)
    assert found["step"].item() == 320


@pytest.mark.parametrize(("broken", "before"), [((0, 760, 770, 1530), 300), ((300,), 290)])
def test_a_failed_checkpoint_is_stepped_around(grid, broken, before):
    def fragile(checkpoint):
        return rising(checkpoint) / (checkpoint.step not in broken)

    with pytest.warns(StepgridWarning) as caught:
        found = locate(grid.sel(seed=0), fragile, "value", **UP)
    assert (found["before"].item(), found["step"].item()) == (before, 310)
    assert ("is not tight: it holds step 300" in str(caught[-1].message)) == (before == 290)


def test_a_run_that_always_fails_is_given_up(grid, refused, out):
    with refused("Every cell failed", RuntimeError):
        locate(grid.sel(seed=0), lambda _: 1 / 0, "value", output_dir=out, **UP)
    assert open_results(out).sizes["step"] <= 15


def test_bad_arguments_cost_at_most_a_checkpoint(grid, refused, out):
    with refused("one task or group"):
        locate(grid, [rising, lambda _: 0], "value", **UP)
    with refused("There is no metric 'valeu'"):
        locate(grid, rising, "valeu", output_dir=out, **UP)
    assert (open_results(out)["status"] == "done").sum() == 1


def test_the_command_prints_each_bracket(run, stepgrid):
    folder = run.to_frame()["source"][0].rpartition("/")[0]
    printed = stepgrid(f"locate {folder} --tasks agreement --limit 4 --metric acc --threshold 2").out
    assert printed.splitlines()[-3].split() == ["tiny/seed0", "-", "never", "2", "3"]
