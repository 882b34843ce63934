"""The scores of minimal pairs, whole and by condition."""

import json

import numpy as np
import pytest

from stepgrid import evaluate, open_items
from stepgrid.measures import Pairs

from support.reference import token_logprobs
from support.stimuli import HEADER, PAIRS, save

ROWS = [[*pair, kind] for pair, kind in zip([*PAIRS, ["same", "same"]], "xyxx", strict=True)]
pytestmark = pytest.mark.filterwarnings("ignore:.*tie")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return save(tmp_path_factory.mktemp("pairs") / "mine.csv", ROWS, [*HEADER, "kind"])


@pytest.fixture(scope="module")
def dataset(run, file):
    tasks = {"all": file, "mine": Pairs(file, by="kind")}
    return evaluate(run[:1], tasks, file.parent / "out", log_samples=True).squeeze()


@pytest.fixture(scope="module")
def joined(dataset, file):
    """The items of both conditions, each beside its row of the file."""
    items = open_items(file.parent / "out", task=["mine/x", "mine/y"]).compute()
    return items.merge(Pairs(file).to_frame(), on="doc_id").sort_values("doc_id")


@pytest.fixture(scope="module")
def expected(run):
    checkpoint = run[0]
    encode = checkpoint.tokenizer.encode
    return np.array(
        [[token_logprobs(checkpoint.model, [0], encode(text))[0].sum() for text in row[:2]] for row in ROWS]
    )


def test_each_condition_is_a_task(dataset):
    assert dataset["task"].values.tolist() == ["all", "mine/x", "mine/y", "mine"]


@pytest.mark.parametrize("name", ["acc", "acc_stderr", "gold_prob", "tie_rate", "n_items"])
def test_the_conditions_together_equal_the_whole_file(dataset, name):
    assert dataset[name].sel(task="mine").item() == pytest.approx(
        dataset[name].sel(task="all").item(), abs=1e-5
    )


def test_items_join_the_rows_of_their_condition(joined):
    assert (joined["task"] == "mine/" + joined["kind"]).all()


def test_loglikelihoods_equal_a_plain_pass(joined, expected):
    np.testing.assert_allclose(joined["loglikelihoods"].tolist(), expected, atol=1e-4)


def test_the_likelier_text_wins_and_a_tie_counts_half(joined, expected):
    assert joined["acc"].tolist() == [*(expected[:3, 0] > expected[:3, 1]), 0.5]


def test_samples_hold_both_texts(dataset, file):
    sample = json.loads((file.parent / "out/tiny/step_0/samples_all.jsonl").read_text().splitlines()[0])
    assert sample["choices"] == PAIRS[0]


def test_saving_another_way_keeps_the_result_and_an_edit_does_not(run, tmp_path, loads):
    task = Pairs(save(tmp_path / "a.csv", PAIRS))
    for given_task, total in (task, 1), (save(tmp_path / "a.xlsx", PAIRS), 1):
        evaluate(run[:1], given_task, tmp_path / "out")
        assert len(loads) == total
    save(tmp_path / "a.csv", PAIRS[:2])
    assert evaluate(run[:1], task, tmp_path / "out")["n_items"].item() == 2
