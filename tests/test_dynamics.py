"""Statistics of curves and runs: against independent calculations, planted answers and published values."""

import subprocess
import sys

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


def test_against_pandas_and_scipy(noisy):
    dataset, frame = made(noisy), pd.DataFrame(noisy)
    spread = dataset.dynamics.seed_spread("acc").squeeze()
    described = frame.describe().loc[["mean", "std", "50%", "25%", "75%", "count"]]
    np.testing.assert_allclose(
        [spread[n] for n in ("mean", "std", "median", "q25", "q75", "n_seeds")], described
    )
    np.testing.assert_allclose(
        spread["ci_low"], [stats.ttest_1samp(frame[c].dropna(), 0).confidence_interval().low for c in frame]
    )
    curves = [row.dropna() for _, row in frame.iterrows()]
    taus = [stats.kendalltau(curve.index, curve).statistic for curve in curves]
    np.testing.assert_allclose(dataset.dynamics.monotonicity("acc").squeeze(), taus)
    np.testing.assert_allclose(made(noisy, False).dynamics.monotonicity("acc").squeeze(), -np.array(taus))
    noises, finals = ([stats.variation(curve[-3:]) for curve in curves], [curve.iloc[-1] for curve in curves])
    np.testing.assert_allclose(dataset.dynamics.noise("acc", last=3).squeeze(), noises)
    ratio = dataset.dynamics.signal_to_noise("acc", last=3)["ratio"].squeeze()
    np.testing.assert_allclose(ratio, np.ptp(finals) / np.mean(finals) / noises)
    stays = [
        next((STEPS[i] for i in curve.index if (curve.loc[i:] >= 0.5).all()), np.nan) for curve in curves
    ]
    np.testing.assert_array_equal(dataset.dynamics.emergence("acc", threshold=0.5)["step"].squeeze(), stays)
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


def test_planted_emergence():
    curve = [0.25, 0.7, 0.3, 0.36, np.nan, 0.65, 0.95, 0.8]
    dynamics = made(curve, errors=0.05, chance=0.25).dynamics
    assert scalars(dynamics.emergence("acc")) == {"step": 1000, "before": 30, "level": pytest.approx(0.6)}
    assert dynamics.emergence("acc", rule="significant")["step"].item() == 30
    assert np.isnan(dynamics.emergence("acc", threshold=0.9)["step"].item())
    always = scalars(dynamics.emergence("acc", threshold=0.2))
    assert always["step"] == 0
    assert np.isnan(always["before"])
    assert made([10, 9, 8, 5, 4, 2], False).dynamics.emergence("acc")["step"].item() == 30
    assert np.isnan(made([0.5] * 4).dynamics.emergence("acc")["step"].item())


def test_planted_decline_and_one_seed():
    dynamics = made([5, 2, 1, 3, np.nan], False, errors=0.5).dynamics
    expected = {"best_step": 10, "best": 1, "last_step": 30, "last": 3, "drop": 2, "z": 2 / 0.5**0.5}
    assert scalars(dynamics.decline("acc")) == pytest.approx(expected)
    spread = dynamics.seed_spread("acc", step=0)
    assert (spread["mean"].item(), spread["n_seeds"].item()) == (5, 1)
    assert np.isnan([spread["std"].item(), spread["ci_low"].item(), dynamics.noise("acc").item()]).all()
    assert dynamics.outlier_runs("acc").empty


def test_seed_intervals_cover_95_percent():
    values = xr.DataArray(np.random.default_rng(0).normal(size=(4, 20_000)), dims=["seed", "task"])
    spread = values.to_dataset(name="x").dynamics.seed_spread("x")
    assert ((spread["ci_low"] < 0) & (spread["ci_high"] > 0)).mean() == pytest.approx(0.95, abs=0.005)


def test_planted_outlier_and_twins(noisy):
    values = np.array([[0.1, 0.2, end] for end in (0.50, 0.52, 0.2, 0.49, 0.51)])
    found = made(values).chunk().dynamics.outlier_runs("acc")
    assert found[["seed", "step"]].values.tolist() == [[2, 10]]
    assert found["z"].item() == pytest.approx(
        -0.3 / stats.median_abs_deviation(values[:, 2], scale="normal"), rel=1e-3
    )
    table = pd.DataFrame({"step": [0, 1, 5, 9, 20], "a": [1, 1, 2, 2, 2], "b": [3, 3, 4, 5, np.nan]})
    pairs = to_dataset(table).dynamics.twins()
    assert pairs[["step", "twin_step", "n_scores", "expected"]].values.tolist() == [
        [1, 0, 2, True],
        [20, 5, 1, False],
    ]


def test_what_the_pythia_papers_files_show(pythia_paper):
    declines = pythia_paper.dynamics.decline("acc").to_dataframe().sort_values("z")
    assert declines.loc["pythia", "70m", 0, "lambada_openai"]["z"] > 5
    found = declines.loc["pythia", "70m", 0, "lambada_openai"]
    assert found[["best_step", "best", "last"]].tolist() == pytest.approx([53000, 0.2534, 0.1846], abs=1e-4)
    odd = pythia_paper.dynamics.twins().query("not expected")
    assert set(odd["size"]) == set(odd["twin_size"]) == {"2.8b"}
    assert odd["step"].tolist() == odd["twin_step"].tolist() == [*(2**n for n in range(1, 10)), 1000]


def test_the_training_maps_have_two_outliers(shared):
    with pytest.warns(StepgridWarning, match="group"):
        dataset = to_dataset(pd.read_csv(shared / "published/polypythias-training-maps.tsv", sep="\t"))
    assert dataset.dynamics.outlier_runs("score")["seed"].tolist() == [3, 4]


def test_long_tables_mixed_families_and_bad_input(refused):
    table = pd.DataFrame(
        {"Family": list("aabb"), " step": [0, 10, 5, 7], "metric": "loss", "value": [4, 3, 2, 5]}
    )
    dataset = to_dataset(table)
    assert dataset.dynamics.monotonicity("loss", higher_is_better=False).values.ravel().tolist() == [1, -1]
    with pytest.warns(StepgridWarning, match="which way"):
        dataset.dynamics.decline("loss")
    for call, message in [
        (lambda: dataset.dynamics.noise("los"), "no metric 'los'"),
        (lambda: dataset.dynamics.noise("loss", family="c"), "Choose from a, b"),
        (lambda: dataset.dynamics.emergence("loss", rule="threshold"), "Give a threshold"),
        (lambda: dataset.dynamics.seed_spread("loss", confidence=95), "between 0 and 1"),
        (lambda: to_dataset(table.drop(columns=" step")), "column named step"),
    ]:
        with refused(message):
            call()


def test_from_a_folder_to_a_figure_without_torch(shared, tmp_path):
    script = (
        "import sys, stepgrid\n"
        f"ds = stepgrid.read_harness({str(shared / 'published/pythia/pythia-70m')!r})\n"
        "ds.dynamics.plot('acc', task='piqa').savefig('a.pdf')\n"
        "assert not {'torch', 'transformers', 'lm_eval'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
