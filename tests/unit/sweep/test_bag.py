"""A sweep as a Dask bag of records."""

import pickle
import traceback
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import xarray as xr

import stepgrid
from stepgrid import evaluate, to_bag, to_dataset
from stepgrid.measures import TextLoss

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


@pytest.mark.parametrize("kind", ["lm-eval's", "several of lm-eval's", "pairs", "a loss"])
def test_a_forward_pass_is_at_most_twenty_frames_below_the_caller(run, quiz, corpus, kind):
    pairs = pd.DataFrame({"good": ["The cat is late"], "bad": ["The cat are late"]})
    tasks = {"lm-eval's": quiz, "several of lm-eval's": [quiz, "agreement"], "pairs": pairs}
    stacks = []

    def note(module, _):
        if isinstance(module, torch.nn.Embedding):
            stacks.append([frame.filename for frame in traceback.extract_stack()])

    note.__module__ = "stepgrid.tests"  # A user's hook would turn the shortcuts off.
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        evaluate(run[:1], tasks.get(kind, TextLoss(corpus)), limit=4)
    source = str(Path(stepgrid.__file__).parent)
    of_scoring = stacks[-1]  # The earlier passes confirm shortcuts.
    assert 10 < sum(file.startswith(source) for file in of_scoring) <= 20
