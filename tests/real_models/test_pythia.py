"""The built-in task on two real checkpoints."""

import pytest

from stepgrid import PythiaCheckpoints, evaluate


@pytest.fixture(scope="module")
def dataset(real):
    return evaluate(real(PythiaCheckpoints("14m", step=[0, 8000], seed=0)), "agreement").squeeze()


def test_pythia_learns_agreement(dataset):
    assert dataset["acc"][0] < 0.6 < 0.75 < dataset["acc"][1]


def test_every_item_is_scored(dataset):
    assert dataset["n_items"].values.tolist() == [400, 400]


def test_each_step_has_its_count_of_tokens(dataset):
    assert dataset["tokens"].values.tolist() == [0, 8000 * 2_097_152]


def test_the_whole_commit_hash_is_recorded(dataset):
    assert len(dataset["commit"][0].item()) == 40
