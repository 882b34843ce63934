"""Statistics of curves and runs, against independent calculations and planted answers."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from stepgrid import StepgridWarning, to_dataset

STEPS = [0, 1, 10, 30, 200, 1000, 1500, 9000]


def made(values, higher=True, errors=None, chance=np.nan):
    """From [seed, step]."""
    values = np.atleast_2d(values)
    frame = pd.DataFrame(list(np.ndindex(values.shape)), columns=["seed", "step"])
    frame["step"] = np.array(STEPS)[frame["step"]]
    dataset = to_dataset(frame.assign(acc=values.ravel(), acc_stderr=errors or np.nan))
    dataset["acc"].attrs["higher_is_better"] = int(higher)
    return dataset.assign_coords(chance=("task", [chance]))


def scalars(result):
    return {name: values.item() for name, values in result.items()}


@pytest.fixture
def noisy():
    chance = np.random.default_rng(0)
    values = chance.random((6, 8)).round(1) + 0.1
    values[chance.random(values.shape) < 0.15] = np.nan
    return values


@pytest.fixture
def dataset(noisy):
    return made(noisy)


@pytest.fixture
def curves(noisy):
    return [row.dropna() for _, row in pd.DataFrame(noisy).iterrows()]


def test_seed_spread_equals_pandas_and_scipy(dataset, noisy):
    frame = pd.DataFrame(noisy)
    spread = dataset.dynamics.seed_spread("acc").squeeze()
    described = frame.describe().loc[["mean", "std", "50%", "25%", "75%", "count"]]
    np.testing.assert_allclose(
        [spread[n] for n in ("mean", "std", "median", "q25", "q75", "n_seeds")], described
    )
    np.testing.assert_allclose(
        spread["ci_low"], [stats.ttest_1samp(frame[c].dropna(), 0).confidence_interval().low for c in frame]
    )


def test_monotonicity_is_kendalls_tau_in_the_better_direction(dataset, noisy, curves):
    taus = [stats.kendalltau(curve.index, curve).statistic for curve in curves]
    np.testing.assert_allclose(dataset.dynamics.monotonicity("acc").squeeze(), taus)
    np.testing.assert_allclose(made(noisy, False).dynamics.monotonicity("acc").squeeze(), -np.array(taus))


def test_noise_is_the_variation_of_the_last_steps(dataset, curves):
    noises = [stats.variation(curve[-3:]) for curve in curves]
    np.testing.assert_allclose(dataset.dynamics.noise("acc", last=3).squeeze(), noises)


def test_signal_to_noise_is_the_range_of_final_scores_over_the_noise(dataset, curves):
    noises, finals = ([stats.variation(curve[-3:]) for curve in curves], [curve.iloc[-1] for curve in curves])
    ratio = dataset.dynamics.signal_to_noise("acc", last=3)["ratio"].squeeze()
    np.testing.assert_allclose(ratio, np.ptp(finals) / np.mean(finals) / noises)


def test_emergence_is_the_step_from_which_a_curve_stays_above(dataset, curves):
    stays = [
        next((STEPS[i] for i in curve.index if (curve.loc[i:] >= 0.5).all()), np.nan) for curve in curves
    ]
    np.testing.assert_array_equal(dataset.dynamics.emergence("acc", threshold=0.5)["step"].squeeze(), stays)


def test_decline_is_the_drop_from_the_best_score_to_the_last(dataset, curves):
    np.testing.assert_allclose(
        dataset.dynamics.decline("acc")["drop"].squeeze(), [c.max() - c.iloc[-1] for c in curves]
    )


@pytest.mark.parametrize(
    "method", ["seed_spread", "emergence", "decline", "noise", "signal_to_noise", "monotonicity"]
)
def test_dask_backed_datasets_stay_lazy_and_agree(noisy, method):
    dataset = made(noisy, errors=0.1)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        lazy = getattr(dataset.chunk(step=3, seed=2).dynamics, method)("acc")
    assert dask.is_dask_collection(lazy)
    xr.testing.assert_identical(lazy.compute(), getattr(dataset.dynamics, method)("acc"))


@pytest.fixture
def rising():
    curve = [0.25, 0.7, 0.3, 0.36, np.nan, 0.65, 0.95, 0.8]
    return made(curve, errors=0.05, chance=0.25).dynamics


def test_emergence_is_by_default_halfway_from_chance_to_the_best(rising):
    assert scalars(rising.emergence("acc")) == {"step": 1000, "before": 30, "level": pytest.approx(0.6)}


def test_emergence_can_be_where_a_curve_stays_significantly_above_chance(rising):
    assert rising.emergence("acc", rule="significant")["step"].item() == 30


def test_a_curve_that_ends_below_the_threshold_never_emerges(rising):
    assert np.isnan(rising.emergence("acc", threshold=0.9)["step"].item())


def test_a_curve_that_is_always_above_emerges_at_its_first_step(rising):
    always = scalars(rising.emergence("acc", threshold=0.2))
    assert always["step"] == 0
    assert np.isnan(always["before"])


def test_a_loss_emerges_by_falling():
    assert made([10, 9, 8, 5, 4, 2], False).dynamics.emergence("acc")["step"].item() == 30


def test_a_flat_curve_never_emerges():
    assert np.isnan(made([0.5] * 4).dynamics.emergence("acc")["step"].item())


@pytest.fixture
def one_seed():
    return made([5, 2, 1, 3, np.nan], False, errors=0.5).dynamics


def test_a_planted_decline_is_found(one_seed):
    expected = {"best_step": 10, "best": 1, "last_step": 30, "last": 3, "drop": 2, "z": 2 / 0.5**0.5}
    assert scalars(one_seed.decline("acc")) == pytest.approx(expected)


def test_one_seed_has_a_mean_but_no_spread(one_seed):
    spread = one_seed.seed_spread("acc", step=0)
    assert (spread["mean"].item(), spread["n_seeds"].item()) == (5, 1)
    assert np.isnan([spread["std"].item(), spread["ci_low"].item()]).all()


def test_a_short_curve_has_no_noise(one_seed):
    assert np.isnan(one_seed.noise("acc").item())


def test_one_seed_is_no_outlier(one_seed):
    assert one_seed.outlier_runs("acc").empty


def test_seed_intervals_cover_95_percent():
    values = xr.DataArray(np.random.default_rng(0).normal(size=(4, 20_000)), dims=["seed", "task"])
    spread = values.to_dataset(name="x").dynamics.seed_spread("x")
    assert ((spread["ci_low"] < 0) & (spread["ci_high"] > 0)).mean() == pytest.approx(0.95, abs=0.005)


def test_a_planted_outlier_is_found():
    values = np.array([[0.1, 0.2, end] for end in (0.50, 0.52, 0.2, 0.49, 0.51)])
    found = made(values).chunk().dynamics.outlier_runs("acc")
    assert found[["seed", "step"]].values.tolist() == [[2, 10]]
    assert found["z"].item() == pytest.approx(
        -0.3 / stats.median_abs_deviation(values[:, 2], scale="normal"), rel=1e-3
    )


def test_planted_twins_are_found():
    table = pd.DataFrame({"step": [0, 1, 5, 9, 20], "a": [1, 1, 2, 2, 2], "b": [3, 3, 4, 5, np.nan]})
    pairs = to_dataset(table).dynamics.twins()
    assert pairs[["step", "twin_step", "n_scores", "expected"]].values.tolist() == [
        [1, 0, 2, True],
        [20, 5, 1, False],
    ]


@pytest.fixture
def table():
    return pd.DataFrame(
        {"Family": list("aabb"), " step": [0, 10, 5, 7], "metric": "loss", "value": [4, 3, 2, 5]}
    )


def test_a_long_table_may_mix_families_with_different_steps(table):
    dataset = to_dataset(table)
    assert dataset.dynamics.monotonicity("loss", higher_is_better=False).values.ravel().tolist() == [1, -1]


def test_a_metric_of_unknown_direction_is_warned_of(table):
    dataset = to_dataset(table.assign(metric="norm"))
    with pytest.warns(StepgridWarning, match="which way"):
        dataset.dynamics.decline("norm")


@pytest.mark.parametrize(
    ("method", "metric", "options", "message"),
    [
        ("noise", "los", {}, "no metric 'los'"),
        ("noise", "loss", {"family": "c"}, "Choose from a, b"),
        ("emergence", "loss", {"rule": "threshold"}, "Give a threshold"),
        ("seed_spread", "loss", {"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(table, refused, method, metric, options, message):
    dynamics = to_dataset(table).dynamics
    with refused(message):
        getattr(dynamics, method)(metric, **options)


def test_a_table_without_steps_is_refused(table, refused):
    with refused("column named step"):
        to_dataset(table.drop(columns=" step"))


def test_rows_of_a_table_that_differ_in_shots_do_not_share_a_curve():
    rows = {"task": ["a", "a", "b"], "step": [1, 2, 1], "num_fewshot": [0, 5, 5], "acc": 0.5}
    assert sorted(to_dataset(pd.DataFrame(rows))["task"].values) == ["a", "a[num_fewshot=5]", "b"]
