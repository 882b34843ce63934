"""The coverage of confidence intervals, over many simulated tasks, and published values."""

import numpy as np
import pandas as pd
import pytest

from stepgrid import analysis, to_dataset

from support.items import covered, families, table

A_AND_B = {"a": {"family": "A"}, "b": {"family": "B"}}


def scores(chance, seeds, between_seeds, tasks=1500, items=40):
    """[seed, task, item]. The items' own effect differs from one call to the next, as between two recipes."""
    normal = chance.normal
    of_seeds = between_seeds * normal(size=(seeds, tasks, 1))
    return of_seeds + 0.4 * normal(size=(1, tasks, items)) + 0.5 * normal(size=(seeds, tasks, items))


def test_paired_intervals_cover_95_percent():
    values = np.random.default_rng(0).random((1, 2, 1500, 100)) < np.array([0.5, 0.7])[:, None, None]
    found = analysis.paired_comparison(table(values.astype(float)), a={"step": 1}, b={"step": 0})
    assert covered(found, 0.2) == pytest.approx(0.95, abs=0.02)


# The middle one is the hardest: seeds matter most, but two of them often seem not to.
@pytest.mark.parametrize("between_seeds", [0, 0.3, 3])
@pytest.mark.parametrize(("seeds", "is_paired"), [(2, False), (2, True), (3, False), (3, True), (5, False)])
def test_intervals_over_seeds_and_items_cover_93_percent(seeds, is_paired, between_seeds):
    chance = np.random.default_rng(seeds)
    items = families(A=0.2 + scores(chance, seeds, between_seeds), B=scores(chance, seeds, between_seeds))
    found = analysis.paired_comparison(items, **A_AND_B, pair_seeds=is_paired)
    assert 0.93 <= covered(found, 0.2) <= 0.995


def test_a_lone_seed_is_taken_to_vary_as_the_other_sides_do():
    chance = np.random.default_rng(0)
    found = analysis.paired_comparison(
        families(A=scores(chance, 1, 0.5), B=scores(chance, 3, 0.5)), **A_AND_B
    )
    assert 0.93 <= covered(found, 0) <= 0.98


def test_the_detectable_gap_is_found_four_times_in_five():
    chance = np.random.default_rng(0)
    a, b = scores(chance, 5, 0.1), scores(chance, 5, 0.1)
    gap = analysis.paired_comparison(families(A=a, B=b), **A_AND_B)["detectable"].mean()
    found = analysis.paired_comparison(families(A=a + gap, B=b), **A_AND_B)
    assert (found["p_value"] < 0.05).mean() == pytest.approx(0.8, abs=0.05)


def test_only_clustered_intervals_cover_dependent_items():
    normal = np.random.default_rng(0).normal
    values = np.repeat(normal(size=(1, 2, 1000, 12)), 5, -1) + 0.3 * normal(size=(1, 2, 1000, 60))
    items = table(values).assign(passage=lambda rows: "p" + (rows["doc_id"] // 5).astype(str))
    plain, clustered = (
        analysis.paired_comparison(items, a={"step": 1}, b={"step": 0}, cluster=name)
        for name in (None, "passage")
    )
    assert covered(plain, 0) < 0.7 and covered(clustered, 0) == pytest.approx(0.95, abs=0.02)


def test_intervals_of_a_loss_pooled_by_token_cover_93_percent():
    chance = np.random.default_rng(0)
    tokens = chance.integers(1, 200, size=(1, 1000, 80))
    a, b = (chance.normal(size=(3, 1000, 80)) / tokens**0.5 + gain * (tokens > 100) for gain in (1, 0))
    items = families("loss", A=a, B=b).assign(n_tokens=np.tile(tokens.ravel(), 6))
    truth = sum(range(101, 200)) / sum(range(1, 200))
    assert 0.93 <= covered(analysis.paired_comparison(items, "loss", **A_AND_B), truth) <= 0.98


@pytest.mark.parametrize(("seeds", "between_seeds"), [(2, 0.3), (3, 0.3), (5, 0.3), (10, 0.05), (1, 0)])
def test_bootstrap_intervals_cover_95_percent(seeds, between_seeds):
    values = scores(np.random.default_rng(0), seeds, between_seeds, tasks=1000, items=80)
    assert 0.93 <= covered(analysis.seed_item_bootstrap(table(values[:, None])), 0) <= 0.985


@pytest.mark.parametrize(("n_items", "chance_level"), [(4, 0.5), (20, 0.25), (500, 0.25)])
@pytest.mark.parametrize("n_steps", [1, 5])
def test_under_5_percent_of_chance_curves_emerge(n_items, chance_level, n_steps):
    acc = np.random.default_rng(0).binomial(n_items, chance_level, 400 * n_steps) / n_items
    rows = pd.DataFrame({"task": np.repeat(range(400), n_steps), "step": [*range(n_steps)] * 400, "acc": acc})
    dataset = to_dataset(rows.assign(acc_stderr=(acc * (1 - acc) / (n_items - 1)) ** 0.5, n_items=n_items))
    assert dataset.dynamics.emergence("acc", chance=chance_level)["step"].notnull().mean() < 0.02


def test_the_tasks_that_pythia_plainly_learns_keep_their_steps(pythia_paper):
    tasks = ["lambada_openai", "piqa", "sciq", "arc_easy"]
    with_errors = pythia_paper.sel(task=tasks)
    found, without = (
        dataset.dynamics.emergence("acc")["step"] for dataset in (with_errors, with_errors[["acc"]])
    )
    assert found.equals(without) and found.count() == 16 * len(tasks)
    assert pythia_paper.dynamics.emergence("acc", task="logiqa")["step"].isnull().all()


@pytest.fixture
def penicillin(shared):
    wide = pd.read_csv(shared / "published" / "penicillin.csv").pivot(index="sample", columns="plate")
    return wide.to_numpy(float)


def test_penicillin_has_lme4s_variances(penicillin):
    [found] = analysis.variance_components(table(penicillin[:, None, None])).itertuples()
    expected = 0.7169, 3.7309, 0.3024, 22.9722, 0.8086
    assert (found.item, found.seed, found.residual, found.mean, found.stderr) == pytest.approx(
        expected, abs=1e-4
    )
    assert np.isnan(found.checkpoint)


def test_a_comparison_has_penicillins_standard_error(penicillin):
    items = families(A=penicillin[:, None], B=0 * penicillin[:, None])
    assert analysis.paired_comparison(items, **A_AND_B)["stderr"].item() == pytest.approx(0.8086, abs=1e-4)
