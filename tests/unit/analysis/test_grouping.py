"""Pooled tasks, against the pooled items."""

import numpy as np
import pandas as pd
import pytest

from stepgrid import evaluate, open_items, open_results, to_dataset
from stepgrid.measures import Choices

SCORES = pd.DataFrame(
    {
        "step": [0, 0, 0, 10, 10],
        "task": ["piqa", "arc_easy", "other", "piqa", "other"],
        "acc": [0.5, 0.2, 0.9, 0.7, 0.9],
        "acc_stderr": [0.04, 0.01, 0.1, 0.04, 0.1],
        "perplexity": [16.0, 1.0, 5.0, 3.0, 5.0],
        "n_items": [100, 300, 7, 100, 7],
    }
)
QUESTIONS = pd.DataFrame(
    {
        "question": [f"the cat {'sat ' * number}on" for number in range(12)],
        "choices": [["a mat", "the dog", "it"][: 2 + number % 2] for number in range(12)],
        "answer": ["a mat", "a mat", "the dog"] * 4,
        "topic": ["two", "three"] * 6,
        "source": "made up",
    }
)


@pytest.mark.parametrize("by", [{"both": ["piqa", "arc_*"]}, {"piqa": "both", "arc_easy": "both"}])
@pytest.mark.parametrize("chunks", [None, 1])
def test_a_mapping_keeps_errors_counts_and_chance(by, chunks):
    dataset = to_dataset(SCORES)
    grouped = (dataset.chunk(step=1) if chunks else dataset).dynamics.group(by).squeeze()
    first = {name: grouped.sel(step=0)[name].values.item() for name in [*SCORES.columns[1:], "chance"]}
    expected = {"acc": 0.275, "acc_stderr": np.hypot(0.01, 0.0075), "perplexity": 2, "n_items": 400}
    assert first == pytest.approx({"task": "both", "chance": 0.3125} | expected)
    assert grouped["status"].values.tolist() == ["done", "pending"]
    assert np.isnan(grouped["acc"].sel(step=10)), "one member does not stand for the group"
    assert grouped["acc"].attrs["higher_is_better"] == 1


def test_tasks_can_count_alike_and_must_if_their_sizes_are_unknown(refused):
    dataset, by = to_dataset(SCORES.drop(columns="n_items")), {"both": ["piqa", "arc_easy"]}
    with refused("how many items piqa, arc_easy had.*weights='tasks'"):
        dataset.dynamics.group(by)
    grouped = dataset.dynamics.group(by, weights="tasks", step=0)
    assert (grouped["acc"].item(), grouped["chance"].item()) == pytest.approx((0.35, 0.375))


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({"a": ["piqqa"]}, "no task 'piqqa'"),
        ("topic", "has none.*mapping"),
        (3, "by must be"),
        ({}, "by must"),
    ],
)
def test_bad_input(refused, by, message):
    with refused(message):
        to_dataset(SCORES).dynamics.group(by)


@pytest.fixture(scope="module")
def results(run, tmp_path_factory):
    tasks = {"first": Choices(QUESTIONS[:7]), "second": Choices(QUESTIONS[7:], by="topic")}
    out = tmp_path_factory.mktemp("results")
    return out, evaluate(run, tasks, out, limit=50, progress=False)


@pytest.mark.parametrize("field", ["topic", "source"])
def test_a_field_pools_the_items_that_share_its_value(results, field):
    out, returned = results
    by_value = open_items(out, text=True).compute().groupby(["step", field])
    for dataset in returned, open_results(out), open_results(out, limit=50, chunks={"step": 1}):
        grouped = dataset.dynamics.group(field).squeeze(["family", "size", "seed"])
        for metric in "acc", "margin":
            np.testing.assert_allclose(grouped[metric], by_value[metric].mean().unstack())
        np.testing.assert_equal(grouped["n_items"].values, by_value.size().unstack().values)
    if field == "topic":
        assert grouped["chance"].to_series().to_dict() == pytest.approx({"three": 1 / 3, "two": 1 / 2})


def test_a_part_of_one_task_has_the_error_of_its_items_and_keeps_the_settings(results):
    grouped = open_results(results[0]).dynamics.group("topic", task="first", step=10).squeeze()
    items = open_items(results[0], text=True, task="first", step=10).compute()
    assert grouped["task"].values.tolist() == ["three[limit=50]", "two[limit=50]"]
    np.testing.assert_allclose(grouped["acc_stderr"], items.groupby("topic")["acc"].sem())


def test_a_group_selects_its_members_and_a_misspelt_field_is_named(results, refused):
    dataset = open_results(results[0])
    assert dataset.dynamics.group("source", task="second", step=0)["n_items"].item() == 5
    with refused("no.*field 'topik'.*topic|No.*field 'topik'.*topic"):
        dataset.dynamics.group("topik")


@pytest.mark.parametrize("patterns", [["*"], ["pair", "piqa", "other"], ["piqa", "arc_easy", "other"]])
def test_no_item_counts_twice_when_a_group_and_its_members_match(patterns):
    pair = pd.DataFrame([{"step": 0, "task": "pair", "acc": 0.275, "n_items": 400}])
    dataset = to_dataset(pd.concat([SCORES, pair])).assign_attrs(groups='{"pair": ["piqa", "arc_easy"]}')
    pooled = dataset.dynamics.group({"all": patterns}, step=0)
    assert (pooled["n_items"].item(), pooled["acc"].item()) == pytest.approx((407, (110 + 6.3) / 407))


def test_a_group_whose_members_were_not_opened_says_so(refused):
    dataset = to_dataset(SCORES).assign_attrs(groups='{"other": ["blimp_passive_1"]}')
    with refused("none of its members.*without task="):
        dataset.dynamics.group("phenomenon")


def test_every_count_is_summed_and_one_pattern_needs_no_list():
    pooled = to_dataset(SCORES.assign(n_skipped=5)).dynamics.group({"all": "*"}, step=0)
    assert pooled["n_skipped"].sel(task="all").item() == 15


def test_a_group_of_different_settings_says_so_in_its_label():
    dataset = to_dataset(SCORES.replace({"piqa": "piqa[num_fewshot=5]"}))
    assert dataset.dynamics.group({"both": ["piqa", "other"]})["task"].item() == "both[mixed]"


def test_dutch_blimp_is_not_pooled_with_english():
    tasks = {"piqa": "blimp_adjunct_island", "other": "blimp_nl__topicalization__island"}
    assert to_dataset(SCORES.replace(tasks)).dynamics.group("phenomenon", step=0)["acc"].item() == 0.5


def test_last_is_the_step_at_which_all_runs_end(refused):
    by = {"all": ["piqa"]}
    assert to_dataset(SCORES).dynamics.group(by, step="last")["step"].item() == 10
    with refused("do not end at one step, but at 0, 10"):
        to_dataset(SCORES.assign(seed=[0, 1, 0, 0, 0])).dynamics.group(by, step="last")
