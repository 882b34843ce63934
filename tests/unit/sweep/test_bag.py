"""A sweep as a Dask bag of records."""

import pickle
from types import SimpleNamespace

import pytest
import xarray as xr

from stepgrid import evaluate, to_bag, to_dataset

from support import tiny

DIMENSIONS = ("family", "size", "seed", "step", "task")


def test_a_bag_has_a_partition_for_each_checkpoint_and_loads_nothing_yet(run, quiz, loads):
    bag = to_bag(run, [quiz, "agreement"], limit=4)
    assert (bag.npartitions, loads) == (3, [])


@pytest.fixture(scope="module")
def swept(run, tmp_path_factory):
    """The same sweep as a bag, as the records of a pickled bag, and by `evaluate`."""
    quiz = tiny.task_file(tmp_path_factory.mktemp("quiz"), "quiz", tiny.quiz(), fewshot_split="test")
    bag = to_bag(run, [quiz, "agreement"], limit=4)
    records = pickle.loads(pickle.dumps(bag)).compute()
    expected = evaluate(run, [quiz, "agreement"], limit=4)
    return SimpleNamespace(bag=bag, records=records, dataset=expected)


def test_a_record_has_the_public_fields(swept):
    public = {key for key in swept.records[0] if not key.startswith("_")}
    assert public == {*DIMENSIONS, "status", "error", "metrics", "host", "device", "seconds"}


def test_a_bags_records_give_the_same_dataset(swept):
    xr.testing.assert_identical(to_dataset(swept.records), swept.dataset)


def test_a_bag_itself_gives_the_same_dataset(swept):
    xr.testing.assert_identical(to_dataset(swept.bag), swept.dataset)
