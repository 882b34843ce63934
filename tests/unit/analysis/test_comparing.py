"""Comparisons of runs: who is compared with whom, the numbers, the sentences, and the refusals."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stepgrid import StepgridWarning, analysis, to_dataset
from stepgrid.analysis import paired_comparison
from stepgrid.analysis.items import _matrices

from support.items import families, table

A_AND_B = {"a": {"family": "A"}, "b": {"family": "B"}}
RATES = {"a": {"lr": 3e-4}, "b": {"lr": "0.001"}}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture
def sweep():
    """Two rates by two decays, with three seeds, two steps and two tasks. The lower rate is better by 1."""
    parts = [
        table(0.1 * normal(3, 2, 2, 30, seed=number) + (lr == "3e-4"), [10, 20], f"runs[lr={lr},wd={wd}]")
        for number, (lr, wd) in enumerate([("3e-4", 0), ("3e-4", 0.1), ("1e-3", 0), ("1e-3", 0.1)])
    ]
    return pd.concat(parts, ignore_index=True)


def test_one_seed_a_side_is_scipys_paired_test_and_says_what_it_holds_for(monkeypatch):
    monkeypatch.setattr(_matrices, "ROWS_AT_ONCE", 50)
    frame = table(normal(2, 1, 3, 30)).sample(frac=0.9, random_state=0)  # Shuffled, with holes.
    found = paired_comparison(dd.from_pandas(frame, npartitions=4, sort=False), a={"seed": 1}, b={"seed": 0})
    for row, (_, rows) in zip(found.itertuples(), frame.groupby("task"), strict=True):
        test = stats.ttest_rel(
            *rows.pivot(index="doc_id", columns="seed", values="acc")[[1, 0]].dropna().to_numpy().T
        )
        assert (row.ci_low, row.ci_high, row.p_value) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
        assert "holds for these two runs alone" in row.answer


def test_seeds_of_one_configuration_do_not_differ():
    values = normal(6, 1, 1, 1) + 0.01 * normal(6, 1, 1, 500)
    found = paired_comparison(table(values), a={"seed": [0, 1, 2]}, b={"seed": [3, 4, 5]})
    assert found["p_value"].item() > 0.05 and "alone" not in found["answer"].item()


def test_each_other_combination_gets_a_row(sweep):
    found = paired_comparison(sweep, **RATES)
    labels = [(wd, step, task) for wd in (0, 0.1) for step in (10, 20) for task in "01"]
    assert sorted(found[["wd", "step", "task"]].itertuples(index=False, name=None)) == labels
    assert set(found["better"]) == {"a"} and set(found["n_seeds_a"]) == {3} and "seed" not in found
    means = sweep.groupby(["family", "step", "task"])["acc"].mean()
    for row in found.itertuples():
        assert row.a == pytest.approx(means[f"runs[lr=3e-4,wd={row.wd:g}]", row.step, row.task])


def test_the_answer_is_one_sentence():
    wiggle = np.array([-0.01, 0, 0.01])[:, None, None] + np.zeros((3, 1, 4))
    items = families("loss", **{"run[lr=3e-4]": 3 + wiggle, "run[lr=1e-3]": 2 + wiggle})
    assert paired_comparison(items, "loss", **RATES)["answer"].item() == (
        "On 0, for run s at step 0, lr=1e-3 has the better loss: lr=3e-4 has 3 and lr=1e-3 has 2, a "
        "difference of +1 (95% interval +0.977 to +1.02) over 3 seeds a side and 4 items."
    )


def test_a_baseline_is_compared_with_each_of_several(sweep):
    items = pd.concat([sweep, table(normal(2, 2, 2, 30), [10, 20], "base")])
    found = paired_comparison(items, a={"family": "runs", "step": 20}, b={"family": "base", "step": 20})
    assert len(found) == 8 and set(found["name_b"]) == {"base"} and len(set(found["name_a"])) == 4


def test_a_transformed_model_is_paired_with_its_own_seed():
    intact = normal(3, 1, 1) + np.zeros((3, 1, 20))
    items = families(**{"run": intact, "run[bits=4]": intact - 0.1 + 0.01 * normal(3, 1, 20)})
    sides = {"a": {"family": "run"}, "b": {"bits": 4}}
    assert paired_comparison(items, **sides)["better"].item() == "a"
    assert paired_comparison(items, **sides, pair_seeds=False)["better"].item() == ""


def test_the_last_step_is_each_sides_own_and_a_missing_seed_is_named(sweep):
    is_short = (sweep["step"] == 20) & (sweep["family"].str.contains("1e-3") | (sweep["seed"] == 2))
    found = paired_comparison(
        sweep[~is_short], a={"lr": 3e-4, "step": "last"}, b={"lr": 1e-3, "step": "last"}
    )
    row = found.iloc[0]
    assert (row["name_a"], row["name_b"]) == ("lr=3e-4 at step 20", "lr=1e-3 at step 10")
    assert (row["n_seeds_a"], row["n_seeds_b"]) == (2, 3) and "out seed 2 of lr=3e-4" in row["answer"]


def test_holms_correction_decides():
    found = paired_comparison(table(normal(1, 2, 100, 30)), a={"step": 1}, b={"step": 0})
    ordered = found.sort_values("p_value")
    holm = np.maximum.accumulate(ordered["p_value"].to_numpy() * np.arange(100, 0, -1)).clip(max=1)
    np.testing.assert_allclose(ordered["p_adjusted"], holm)
    assert ordered["p_value"].iloc[0] < 0.05 and not found["is_clear"].any()
    assert "Among 100 comparisons, that could be chance" in ordered["answer"].iloc[0]


def test_millers_969_items_detect_a_gap_of_3_percent():
    differences = stats.zscore(normal(969), ddof=1) / 3
    items = table(np.stack([differences, 0 * differences])[None, :, None])
    assert paired_comparison(items, a={"step": 0}, b={"step": 1})["detectable"].item() == pytest.approx(
        0.03, rel=2e-3
    )


def test_a_clustered_error_is_millers_with_a_correction_for_few_clusters():
    differences, clusters = normal(60), np.random.default_rng(0).integers(9, size=60)
    items = table(np.stack([differences, 0 * differences])[None, :, None]).assign(
        passage=np.tile(clusters, 2)
    )
    squared = (np.bincount(clusters, differences - differences.mean()) ** 2).sum() / 60**2
    found = paired_comparison(items, a={"step": 0}, b={"step": 1}, cluster="passage")
    assert found["stderr"].item() == pytest.approx((squared * 9 / 8) ** 0.5)
    assert "60 items in 9 clusters" in found["answer"].item()


def test_a_perplexity_is_compared_in_logarithms():
    logs = 3 + normal(1, 2, 1, 50)
    found = paired_comparison(
        table(np.exp(logs), metric="perplexity"), "perplexity", a={"step": 0}, b={"step": 1}
    )
    assert found[["a", "b"]].iloc[0].tolist() == pytest.approx(np.exp(logs.mean((0, 2, 3))))
    assert found["p_value"].item() == pytest.approx(stats.ttest_rel(*logs[0, :, 0]).pvalue)


@pytest.mark.parametrize("truth", [(20, 20), (20, 30), (20, 600)])
def test_an_interval_of_perplexities_covers_and_is_the_same_from_either_side(truth):
    rows = [
        (family, seed, step, mean * np.exp(0.05 * noise))
        for family, mean, draws in zip("AB", truth, normal(2, 3, 400), strict=True)
        for (seed, step), noise in np.ndenumerate(draws)
    ]
    dataset = to_dataset(pd.DataFrame(rows, columns=["family", "seed", "step", "perplexity"]))
    found = paired_comparison(dataset, "perplexity", **A_AND_B)
    mirrored = paired_comparison(dataset.isel(step=[0]), "perplexity", a=A_AND_B["b"], b=A_AND_B["a"])
    gap = truth[0] - truth[1]
    assert ((found["ci_low"] <= gap) & (gap <= found["ci_high"])).mean() >= 0.93
    assert mirrored["ci_low"].item() == pytest.approx(-found["ci_high"][0])


@pytest.mark.parametrize("ends", [[np.inf] * 3, [1, 1, np.inf]])
def test_a_recipe_that_diverged_never_wins(ends):
    curves = {"A": [[3, 2 + seed / 100] for seed in range(3)], "B": [[1, end] for end in ends]}
    rows = [
        (family, seed, step, loss)
        for family, losses in curves.items()
        for (seed, step), loss in np.ndenumerate(losses)
    ]
    table = pd.DataFrame(rows, columns=["family", "seed", "step", "loss"])
    recorded = table.replace(np.inf, np.nan).assign(nan_metrics=np.where(np.isinf(table["loss"]), "loss", ""))
    for dataset in to_dataset(table), to_dataset(recorded.assign(status="done")):
        sides = {name: side | {"step": "last"} for name, side in A_AND_B.items()}
        found = paired_comparison(dataset, "loss", **sides).iloc[0]
        assert found["better"] == "" and "B diverged" in found["answer"]
        assert analysis.decision_accuracy(dataset, "loss")["accuracy"].values.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_many_items_that_all_agree_are_clear(n_seeds):
    items = families(A=np.ones((n_seeds, 1, 50)), B=np.zeros((n_seeds, 1, 50)))
    assert paired_comparison(items, **A_AND_B)["better"].item() == "a"


def test_no_seed_is_lost_to_pairing_by_default(refused):
    more = table(normal(3, 1, 1, 20), family="run[wd=0.1]")
    items = pd.concat([table(normal(3, 1, 1, 20, seed=1), family="run"), more.assign(seed=more["seed"] + 3)])
    sides = {"a": {"family": "run"}, "b": {"wd": 0.1}}
    with refused("no seed in common"):
        paired_comparison(items, **sides, pair_seeds=True)
    found = paired_comparison(items.replace({"seed": {5: 2}}), **sides)
    assert found[["n_seeds_a", "n_seeds_b"]].iloc[0].tolist() == [3, 3]


def test_less_bias_is_not_called_better(sweep):
    found = paired_comparison(sweep.rename(columns={"acc": "pct_stereotype"}), "pct_stereotype", **RATES)
    assert set(found["better"]) == {""} and found["is_clear"].all()


def test_items_may_have_names_for_ids(sweep):
    named = paired_comparison(sweep.assign(doc_id="item " + sweep["doc_id"].astype(str)), **RATES)
    assert named["p_value"].tolist() == pytest.approx(paired_comparison(sweep, **RATES)["p_value"].tolist())


def test_a_model_with_no_counterpart_is_mentioned(sweep):
    with pytest.warns(StepgridWarning, match="nothing to compare with runs.lr=3e-4,wd=0.1"):
        paired_comparison(sweep[sweep["family"] != "runs[lr=1e-3,wd=0.1]"], **RATES)


def test_the_largest_size_is_not_guessed_from_words(refused):
    rows = pd.DataFrame({"family": [*"ABAB"], "size": ["small"] * 2 + ["large"] * 2, "loss": [1, 2, 2, 1]})
    dataset = to_dataset(rows.assign(step=1))
    with refused("which of large, small is the largest"):
        analysis.decision_accuracy(dataset, "loss")
    found = analysis.decision_accuracy(dataset, "loss", target={"size": "large"})
    assert found["accuracy"].sel(size="small").item() == 0


def test_three_items_that_all_agree_prove_nothing():
    found = paired_comparison(
        table(np.array([0.0, 1]).repeat(3).reshape(1, 2, 1, 3)), a={"step": 1}, b={"step": 0}
    )
    assert (found["p_value"].item(), found["better"].item()) == (0.25, "")


def test_a_metric_with_no_direction_is_only_higher(sweep):
    found = paired_comparison(sweep.rename(columns={"acc": "norm"}), "norm", **RATES).iloc[0]
    assert found["better"] == "" and "lr=3e-4 has the higher norm" in found["answer"]
    assert set(paired_comparison(sweep, **RATES, higher_is_better=False)["better"]) == {"b"}


def test_a_dataset_is_compared_over_its_seeds():
    a, b = [30.0, 31, 32, 33], [20.0, 21, 22, 23]
    rows = pd.DataFrame({"family": [*"AAAABBBB"], "seed": [*range(4)] * 2, "step": 1, "bleu": a + b})
    found = paired_comparison(to_dataset(rows), "bleu", **A_AND_B).iloc[0]
    assert found["p_value"] == pytest.approx(stats.ttest_ind(a, b).pvalue)
    assert found["better"] == "a" and "test data as fixed" in found["answer"]


def test_two_bare_scores_cannot_be_told_apart():
    dataset = to_dataset(pd.DataFrame({"family": [*"AB"], "step": 1, "loss": [2.0, 9]}))
    assert "cannot tell" in paired_comparison(dataset, "loss", **A_AND_B)["answer"].item()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"a": {"lr": 3e-4}, "b": {"lr": 5}}, "There is no lr 5. Choose from 3e-4, 1e-3"),
        ({"a": {"rate": 1}, "b": {"rate": 2}}, "no option or hyperparameter 'rate'"),
        ({"a": {"family": "rnus"}, "b": {"family": "runs"}}, "There is no family 'rnus'"),
        ({"a": {"step": 10}, "b": {"step": 7}}, "no step 7.*no items in common"),
        ({"a": {"step": 10}, "b": {"seed": 0}}, "same labels"),
        ({"a": {"lr": 3e-4}, "b": {"lr": "0.0003"}}, "the same cells"),
        ({"a": {"task": "0"}, "b": {"task": "1"}}, "same task and settings"),
        ({"a": "runs", "b": "base"}, "a dict of labels"),
        (RATES | {"cluster": "passage"}, "no column 'passage'.*text=True"),
        (RATES | {"metric": "bleu"}, "whole corpus"),
        (RATES | {"metric": "ac"}, "no column 'ac'"),
        (RATES | {"metric": "size"}, "does not hold numbers"),
    ],
)
def test_a_bad_comparison_is_refused_with_its_cause(sweep, refused, arguments, cause):
    with refused(cause):
        paired_comparison(sweep, **arguments)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"task": "0[num_fewshot=5]"}, r"unlike settings: a has 0, and b has 0\[num_fewshot=5\]"),
        ({"task": "other"}, "a has the task 0, and b has other"),
        ({"step": 7}, "a has the step 0, and b has 7. Name a step"),
        ({"doc_id": [10, 11, 12]}, "no items in common on 0"),
        ({"doc_id": 0}, "occurs twice"),
        ({"definition": "edited"}, "was edited between"),
        ({"n_tokens": 7}, "different tokens.*bits_per_byte"),
    ],
)
def test_unlike_sides_are_refused(refused, change, cause):
    a, b = (
        families("loss", **{name: normal(1, 1, 3)}).assign(n_tokens=5, definition="first") for name in "AB"
    )
    with refused(cause):
        paired_comparison(pd.concat([a, b.assign(**change)]), "loss", **A_AND_B)


def test_a_task_of_one_side_is_mentioned():
    with pytest.warns(StepgridWarning, match="Only one side has scores for 1"):
        assert len(paired_comparison(families(A=normal(1, 2, 5), B=normal(1, 1, 5)), **A_AND_B)) == 1


def test_planted_variances_are_recovered():
    shapes = {
        "seed": (8, 1, 300, 1),
        "checkpoint": (8, 4, 300, 1),
        "item": (1, 1, 300, 20),
        "residual": (8, 4, 300, 20),
    }
    planted = {"seed": 0.5, "checkpoint": 0.2, "item": 2, "residual": 1}
    values = sum(
        planted[name] ** 0.5 * normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())
    )
    found = analysis.variance_components(table(values, [90, 95, 97, 100]))
    assert found[list(planted)].mean().to_dict() == pytest.approx(planted, rel=0.1)
    assert (found["stderr"] ** 2).mean() == pytest.approx(found["mean"].var(), rel=0.2)


def test_early_checkpoints_are_no_noise(sweep):
    found = analysis.variance_components(sweep)
    assert set(found["first_step"]) == {20} and found["checkpoint"].isnull().all()
    assert set(analysis.variance_components(sweep, last=2)["n_checkpoints"]) == {2}


def recipes(small, large):
    rows = [
        (f"r{n}", size, value)
        for size, values in {"1m": small, "9m": large}.items()
        for n, value in enumerate(values)
    ]
    return to_dataset(
        pd.DataFrame(rows, columns=["family", "size", "acc"]).assign(step=5, loss=lambda rows: -rows["acc"])
    )


def test_decision_accuracy_follows_from_kendalls_tau():
    small, large = normal(2, 12)
    expected = (1 + stats.kendalltau(small, large).statistic) / 2
    found = recipes(small, large).dynamics.decision_accuracy("acc").squeeze()
    assert (
        found["accuracy"].values.tolist() == pytest.approx([expected, 1]) and (found["n_pairs"] == 66).all()
    )
    by_loss = recipes(small, large).dynamics.decision_accuracy("loss", target={"metric": "acc"}, size="1m")
    assert by_loss["accuracy"].item() == pytest.approx(expected)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_ties_do_not_depend_on_the_order_of_the_recipes(order):
    found = recipes([1.0, 1, 2][order], [1.0, 2, 2][order]).dynamics.decision_accuracy("acc", size="1m")
    assert (found["accuracy"].item(), found["n_pairs"].item()) == (0.75, 2)


def test_a_decision_needs_two_recipes(refused):
    with refused("two families"):
        recipes([1.0], [2.0]).dynamics.decision_accuracy("acc")


def test_the_plot_draws_each_interval(sweep):
    found = paired_comparison(sweep[sweep["step"] == 20], **RATES)
    [panel] = analysis.plot_differences(found).axes
    ends = [segment[:, 0] for segment in panel.collections[0].get_segments()]
    np.testing.assert_allclose(ends, found[["ci_low", "ci_high"]])
    assert panel.get_xlabel() == "Difference in acc\nlr=3e-4 minus lr=1e-3"
    assert len(analysis.plot_differences(paired_comparison(sweep, **RATES)).axes) == 4
