"""Opening a store's results and items."""

from types import SimpleNamespace

import dask
import numpy as np
import pytest
import xarray as xr

from stepgrid import evaluate, open_items, open_results
from stepgrid import store as housekeeping

from support import tiny
from support.tasks import GENERATION, STORIES

DIMENSIONS = ("family", "size", "seed", "step", "task")


@pytest.fixture(scope="module")
def store(run, tmp_path_factory):
    """One task under three settings, and a second task under one."""
    folder = tmp_path_factory.mktemp("settings")
    quiz, out = tiny.task_file(folder, "quiz", tiny.quiz(), fewshot_split="test"), folder / "out"
    trial = evaluate(run, quiz, out, limit=2)
    full = evaluate(run, quiz, out)
    shots = evaluate(run, [quiz, "agreement"], out, num_fewshot=2, limit=4)
    return SimpleNamespace(folder=out, trial=trial, full=full, shots=shots)


@pytest.fixture
def out(store):
    return store.folder


def test_a_trial_never_passes_for_a_full_run(store):
    assert (store.trial["n_items"].max(), store.full["n_items"].min()) == (2, 6)


def test_each_setting_has_its_own_label(out):
    assert open_results(out)["task"].values.tolist() == [
        "agreement[limit=4]",
        "quiz",
        "quiz[limit=2]",
        "quiz[limit=4,num_fewshot=2]",
    ]


def test_a_limit_selects_the_trial(store, out):
    xr.testing.assert_equal(open_results(out, limit=2), store.trial)


def test_no_limit_selects_the_full_run(store, out):
    xr.testing.assert_equal(open_results(out, limit=None), store.full)


def test_two_settings_select_together(store, out):
    xr.testing.assert_equal(open_results(out, num_fewshot=2, limit=4), store.shots.sel(task=["quiz"]))


def test_settings_that_are_not_selected_stay_in_the_labels(out):
    assert open_results(out, num_fewshot=0, task="quiz")["task"].values.tolist() == ["quiz", "quiz[limit=2]"]


def test_items_are_selected_by_the_same_labels(out):
    assert set(open_items(out, step=10, task="quiz[limit=2]").compute()["doc_id"]) == {0, 1}


@pytest.mark.parametrize(
    ("selectors", "message"),
    [({"limit": 9}, "No result has"), ({"step": 7}, "0, 10, 200"), ({"limt": 2}, "limit")],
)
def test_a_selection_of_nothing_is_refused(out, refused, selectors, message):
    with refused(message):
        open_results(out, **selectors)


@pytest.mark.parametrize("chunks", [{"step": 2, "task": 1}, "auto", {}], ids=str)
def test_chunks_give_the_same_dataset_backed_by_dask(out, chunks):
    lazy = open_results(out, chunks=chunks)
    assert all(dask.is_dask_collection(values.data) for values in lazy.values())
    xr.testing.assert_identical(lazy.compute(), open_results(out))


@pytest.fixture(scope="module")
def mixed(run, tmp_path_factory):
    """The Dataset and the items of one multiple-choice task and one of generation."""
    tmp_path = tmp_path_factory.mktemp("items")
    quiz, out = tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test"), tmp_path / "out"
    dataset = evaluate(run, [quiz, tiny.task_file(tmp_path, "story", STORIES, **GENERATION)], out)
    return dataset, open_items(out)


@pytest.fixture
def items(mixed):
    return mixed[1]


def test_items_are_lazy(items):
    assert dask.is_dask_collection(items)


def test_items_start_with_their_labels(items):
    assert list(items.columns[:6]) == [*DIMENSIONS, "doc_id"]


def test_the_mean_of_the_items_is_the_cells_score(mixed):
    dataset, items = mixed
    means = items[items["task"] == "quiz"].groupby("step")["acc"].mean().compute().sort_index()
    np.testing.assert_allclose(means, dataset["acc"].sel(task="quiz").squeeze())


def test_items_have_the_types_that_they_announce(items):
    frame = items.compute()
    assert frame.dtypes.equals(items.dtypes)


def test_each_item_has_only_the_columns_of_its_kind_of_task(items):
    frame = items.compute()
    assert frame["response"].notna().sum() == frame["loglikelihoods"].isna().sum() == 15


@pytest.mark.parametrize("step", ["last", "log:2", "5..", range(11), [0, "100.."], {0, 10}, 10])
def test_a_grid_a_store_and_a_dataset_select_the_same_steps(run, tmp_path, step):
    dataset = evaluate(run, lambda checkpoint: checkpoint.step, tmp_path)
    expected = sorted(checkpoint.step for checkpoint in run.sel(step=step))
    assert open_results(tmp_path, step=step)["step"].values.tolist() == expected
    [axes] = dataset.dynamics.plot("value", step=step).axes
    assert sorted({*np.concatenate([line.get_xdata() for line in axes.lines])}) == expected


@pytest.mark.parametrize("step", ["last", "log:2", 10])
def test_a_drop_removes_the_steps_that_the_same_selection_shows(run, tmp_path, step):
    evaluate(run[:2], {"short": lambda _: 1}, tmp_path)
    evaluate(run, {"long": lambda _: 2}, tmp_path)
    shown = open_results(tmp_path, task="short", step=step)["step"].values.tolist()
    assert housekeeping.drop(tmp_path, task="short", step=step, yes=True)["step"].tolist() == shown
