"""Analyses of the scores of single items."""

from itertools import combinations, pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from stepgrid import analysis
from stepgrid.analysis.items import _matrices

from support.items import table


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


def histories(frame):
    return [rows for _, rows in frame.sort_values("step").groupby(["seed", "task", "doc_id"])]


def test_the_step_of_learning_equals_a_loop(frame, items):
    learned = []
    for rows in histories(frame):
        right = rows["acc"].tolist()
        learned.append(next((step for i, step in enumerate(rows["step"]) if all(right[i:])), np.nan))
    np.testing.assert_array_equal(analysis.learned_at(items)["step"], learned)


def test_forgetting_events_equal_a_loop(frame, items):
    events = [sum(pair == (1, 0) for pair in pairwise(rows["acc"])) for rows in histories(frame)]
    np.testing.assert_array_equal(analysis.forgetting_events(items)["events"], events)


def test_a_planted_history_is_learned_after_its_last_lapse():
    history = table(np.array([1, 0, 1, 0.5, 1, 1]).reshape(1, 6, 1, 1))
    assert (
        analysis.learned_at(history)["step"].item(),
        analysis.forgetting_events(history)["events"].item(),
    ) == (4, 2)


def kappa(wide, a, b):
    return cohen_kappa_score(*wide[[a, b]].dropna().to_numpy().T)


def wide(frame, keys, across):
    return [rows.pivot(index="doc_id", columns=across, values="choice") for _, rows in frame.groupby(keys)]


def test_kappa_between_seeds_equals_scikit_learns(frame, items):
    seeds = [
        np.mean([kappa(w, *pair) for pair in combinations(w, 2)])
        for w in wide(frame, ["step", "task"], "seed")
    ]
    np.testing.assert_allclose(analysis.item_agreement(items)["kappa"], seeds, atol=1e-12)


def test_kappa_with_the_last_step_equals_scikit_learns(frame, items):
    last = [kappa(w, step, 900) for w in wide(frame, ["seed", "task"], "step") for step in w]
    np.testing.assert_allclose(analysis.item_agreement(items, between="last_step")["kappa"], last, atol=1e-12)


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


@pytest.fixture
def surprisals():
    """Four words: two that are learned at known steps, one known from the start and one never learned."""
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
    return pd.DataFrame(rows, columns=["word", "step", "surprisal"]).assign(
        family="f", size="s", seed=0, task="t", chance_surprisal=16.0
    )


def test_planted_ages_of_acquisition_are_found(surprisals):
    found = analysis.age_of_acquisition(dd.from_pandas(surprisals, npartitions=3)).set_index("word")
    assert found["step"].to_dict() == pytest.approx(
        {"early": 100, "known": 1, "late": 1000, "never": 100_000}, rel=0.01
    )
    assert found["clamped"].tolist() == [False, True, False, True]


def test_the_vocabulary_size_moves_the_age_of_acquisition(surprisals):
    lower = analysis.age_of_acquisition(surprisals, vocabulary_size=2**10).set_index("word")  # at 7 bits
    assert lower["log10_step"]["early"] == pytest.approx(2 + np.log(3) / 4, abs=0.01)


@pytest.fixture
def never_acquired():
    labels = {"family": "f", "size": "s", "seed": 0, "task": "t", "step": 0}
    return pd.DataFrame(labels | {"word": ["a", "b"], "age": [1.0, 2.0], "acquired": 0.0})


def test_acquisition_with_nothing_to_rank_has_no_correlation(never_acquired):
    [row] = analysis.acquisition_agreement(never_acquired).itertuples()
    assert np.isnan(row.rho) and (row.n_words, row.n_never) == (0, 2)


def test_agreement_between_runs_needs_two_runs(never_acquired, refused):
    with refused("one run only"):
        analysis.acquisition_agreement(never_acquired, between="runs")
