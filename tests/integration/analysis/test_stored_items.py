"""Analyses of the items that a sweep stored."""

import dask.dataframe as dd
import numpy as np
import pytest

from stepgrid import analysis, evaluate, open_items
from stepgrid.measures import Surprisal


@pytest.fixture(scope="module")
def swept(run, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("swept")
    (tmp_path / "text.txt").write_text("The cat sat.")
    dataset = evaluate(run, ["agreement", Surprisal(tmp_path / "text.txt")], tmp_path / "out", limit=10)
    return tmp_path / "out", dataset


@pytest.fixture
def items(swept):
    return open_items(swept[0], limit=10)


@pytest.fixture
def accuracy(swept):
    return swept[1]["acc"].sel(task="agreement").values.ravel()


def test_the_share_of_learned_items_is_the_last_accuracy(items, accuracy):
    assert analysis.learned_at(items)["step"].notna().mean() == accuracy[-1]


def test_the_bootstraps_mean_is_the_accuracy(items, accuracy):
    np.testing.assert_allclose(analysis.seed_item_bootstrap(items)["mean"], accuracy)


def test_each_word_gets_an_age_of_acquisition(items):
    assert analysis.age_of_acquisition(items)["word"].tolist() == ["cat", "sat", "the"]


def test_an_unknown_column_is_refused(items, refused):
    with refused("no column 'accuracy'"):
        analysis.learned_at(items, "accuracy")


def test_repeated_items_are_refused(items, refused):
    with refused("occurs twice"):
        analysis.learned_at(dd.concat([items, items]))
