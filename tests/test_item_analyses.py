from itertools import combinations, pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from stepgrid import analysis, evaluate, open_items
from stepgrid.analysis import _matrices


def table(values, steps=None):
    """From [seed, step, task, item]."""
    frame = pd.DataFrame(
        np.indices(values.shape).reshape(4, -1).T, columns=["seed", "step", "task", "doc_id"]
    )
    frame["step"] = np.array(steps or range(values.shape[1]))[frame["step"]]
    return frame.astype({"task": str}).assign(family="f", size="s", acc=values.ravel())


@pytest.fixture
def frame():
    chance = np.random.default_rng(0)
    choices = chance.integers(3, size=(3, 5, 2, 30))
    whole = table((choices > 0).astype(float), [0, 1, 10, 50, 900]).assign(choice=choices.ravel())
    return whole.sample(frac=0.9, random_state=0)  # shuffled, with holes


@pytest.fixture
def items(frame, monkeypatch):
    monkeypatch.setattr(_matrices, "ROWS_AT_ONCE", 300)
    return dd.from_pandas(frame, npartitions=4, sort=False)


def test_learning_and_forgetting_equal_a_loop(frame, items):
    learned, events = [], []
    for _, rows in frame.sort_values("step").groupby(["seed", "task", "doc_id"]):
        right = rows["acc"].tolist()
        learned.append(next((step for i, step in enumerate(rows["step"]) if all(right[i:])), np.nan))
        events.append(sum(pair == (1, 0) for pair in pairwise(right)))
    np.testing.assert_array_equal(analysis.learned_at(items)["step"], learned)
    np.testing.assert_array_equal(analysis.forgetting_events(items)["events"], events)


def test_a_planted_history():
    history = table(np.array([1, 0, 1, 0.5, 1, 1]).reshape(1, 6, 1, 1))
    assert (
        analysis.learned_at(history)["step"].item(),
        analysis.forgetting_events(history)["events"].item(),
    ) == (4, 2)


def test_kappa_equals_scikit_learns(frame, items):
    def kappa(wide, a, b):
        return cohen_kappa_score(*wide[[a, b]].dropna().to_numpy().T)

    def wide(keys, across):
        return [
            rows.pivot(index="doc_id", columns=across, values="choice") for _, rows in frame.groupby(keys)
        ]

    seeds = [
        np.mean([kappa(w, *pair) for pair in combinations(w, 2)]) for w in wide(["step", "task"], "seed")
    ]
    np.testing.assert_allclose(analysis.item_agreement(items)["kappa"], seeds, atol=1e-12)
    last = [kappa(w, step, 900) for w in wide(["seed", "task"], "step") for step in w]
    np.testing.assert_allclose(analysis.item_agreement(items, between="last_step")["kappa"], last, atol=1e-12)


def test_paired_comparison_equals_scipys(frame, items, refused):
    found = analysis.paired_comparison(items, a={"step": 900}, b={"step": 0})
    for row, (_, rows) in zip(found.itertuples(), frame.groupby(["seed", "task"]), strict=True):
        test = stats.ttest_rel(
            *rows.pivot(index="doc_id", columns="step", values="acc")[[900, 0]].dropna().to_numpy().T
        )
        assert (row.ci_low, row.ci_high, row.p_value) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
    with refused("no items in common"):
        analysis.paired_comparison(items, a={"step": 900}, b={"step": 7})
    with refused("same labels"):
        analysis.paired_comparison(items, a={"step": 900}, b={"seed": 0})


def covered(found, truth):
    return ((found["ci_low"] <= truth) & (truth <= found["ci_high"])).mean()


def test_paired_intervals_cover_95_percent():
    values = np.random.default_rng(0).random((1, 2, 1500, 100)) < np.array([0.5, 0.7])[:, None, None]
    found = analysis.paired_comparison(table(values.astype(float)), a={"step": 1}, b={"step": 0})
    assert covered(found, 0.2) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("seeds", "between_seeds"), [(5, 0.3), (10, 0.05), (1, 0)])
def test_bootstrap_intervals_cover_95_percent(seeds, between_seeds):
    normal = np.random.default_rng(0).normal
    values = (
        between_seeds * normal(size=(seeds, 1, 1000, 1))
        + normal(size=(1, 1, 1000, 80))
        + 0.5 * normal(size=(seeds, 1, 1000, 80))
    )
    assert covered(analysis.seed_item_bootstrap(table(values)), 0) == pytest.approx(0.95, abs=0.025)


def test_the_bootstraps_error_equals_a_plain_resampling():
    chance = np.random.default_rng(0)
    values = chance.normal(size=(30, 1)) * 0.2 + chance.normal(size=40) + chance.normal(size=(30, 40))
    draws = [
        values[chance.integers(30, size=30)][:, chance.integers(40, size=40)].mean() for _ in range(5000)
    ]
    [found] = analysis.seed_item_bootstrap(table(values[:, None, None]), draws=5000).itertuples()
    assert (found.mean, found.stderr) == (
        pytest.approx(values.mean()),
        pytest.approx(np.std(draws), rel=0.04),
    )


def test_planted_ages_of_acquisition():
    steps = np.array([0, *np.logspace(0, 5, 21).round()])
    logs = np.log10(steps.clip(0.01))
    curves = {
        word: 4 + 12 / (1 + np.exp(4 * (logs - middle))) for word, middle in {"early": 2, "late": 3}.items()
    }
    curves |= {"known": 3 - logs / 10, "never": 30 - logs}
    rows = [
        (word, step, bits + jitter)
        for word, curve in curves.items()
        for step, bits in zip(steps, curve, strict=True)
        for jitter in (-1, 1)
    ]
    frame = pd.DataFrame(rows, columns=["word", "step", "surprisal"]).assign(
        family="f", size="s", seed=0, task="t", chance_surprisal=16.0
    )
    found = analysis.age_of_acquisition(dd.from_pandas(frame, npartitions=3)).set_index("word")
    assert found["step"].to_dict() == pytest.approx(
        {"early": 100, "known": 1, "late": 1000, "never": 100_000}, rel=0.01
    )
    assert found["clamped"].tolist() == [False, True, False, True]
    lower = analysis.age_of_acquisition(frame, vocabulary_size=2**10).set_index("word")  # crossing at 7 bits
    assert lower["log10_step"]["early"] == pytest.approx(2 + np.log(3) / 4, abs=0.01)


def test_on_a_real_store(run, tmp_path, refused):
    from stepgrid.measures import Surprisal

    (tmp_path / "text.txt").write_text("The cat sat.")
    dataset = evaluate(run, ["agreement", Surprisal(tmp_path / "text.txt")], tmp_path / "out", limit=10)
    items, accuracy = (
        open_items(tmp_path / "out", limit=10),
        dataset["acc"].sel(task="agreement").values.ravel(),
    )
    assert analysis.learned_at(items)["step"].notna().mean() == accuracy[-1]
    np.testing.assert_allclose(analysis.seed_item_bootstrap(items)["mean"], accuracy)
    assert analysis.age_of_acquisition(items)["word"].tolist() == ["cat", "sat", "the"]
    with refused("no column 'accuracy'"):
        analysis.learned_at(items, "accuracy")
    with refused("occurs twice"):
        analysis.learned_at(dd.concat([items, items]))
