"""A store that a release wrote opens whole, resumes, and holds the numbers that are computed today."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from stepgrid import HubCheckpoints, StepgridWarning, evaluate, measures, open_items, open_results
from stepgrid import store as housekeeping

from support import frozen
from support.inside import Fingerprint
from support.store_model import DAMAGES

pytestmark = pytest.mark.filterwarnings("ignore:1 cell with no stored item scores")


@pytest.fixture(params=["format-1", "format-2"])
def released(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def store(released, tmp_path):
    return shutil.copytree(released, tmp_path / "results")


@pytest.fixture
def study(tmp_path, hub):
    return frozen.Study(tmp_path / "study", hub)


def stored_files(store):
    return {path: path.read_bytes() for path in (store / "_store").rglob("*") if path.is_file()}


def frozen_dataset(released):
    dataset = xr.load_dataset(released / "dataset.nc", engine="h5netcdf")
    for name, values in dataset.items():
        if "higher_is_better" in values.attrs:  # A metric now also says whose direction that is.
            values.attrs[f"direction_of_{name}"] = values.attrs["higher_is_better"]
    texts = [name for name, values in dataset.variables.items() if values.dtype.kind == "U"]
    return dataset.assign({name: dataset.variables[name].astype(object) for name in texts})


def test_it_has_every_kind_of_cell(released):
    dataset = frozen_dataset(released)
    assert set(dataset["status"].values.ravel()) == {"done", "failed", "pending", "absent"}
    assert "imported" in dataset["method"]
    assert json.loads(dataset.attrs["groups"])["both"] == ["quiz", "riddle"]
    assert list(released.glob("_store/samples/*/*"))


def test_it_opens_as_the_same_dataset(released):
    xr.testing.assert_identical(open_results(released), frozen_dataset(released))


def test_it_opens_as_the_same_items(released):
    items = pa.Table.from_pandas(open_items(released).compute(), preserve_index=False)
    expected = pq.read_table(released / "items.parquet")
    assert items.column_names == expected.column_names
    assert items.to_pylist() == expected.to_pylist()


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a function's key follows its bytecode")
def test_it_resumes_with_nothing_computed(store, study, hub):
    def folders_changed_by_resuming():
        before = stored_files(store)
        for grid, tasks, options in study.finished_sweeps():
            evaluate(grid, tasks, store, progress=False, **options)
        changed = {path for path, _ in stored_files(store).items() ^ before.items()}
        return {path.relative_to(store).parts[1] for path in changed}

    # It notes which files the tasks were made from, for `status`.
    assert folders_changed_by_resuming() <= {"format.json", "text", "sweeps"}
    assert not folders_changed_by_resuming()
    assert hub.downloads() == []


def test_its_samples_are_exported_again(store, study):
    grid, tasks, options = study.finished_sweeps()[1]
    evaluate(grid, tasks, store, progress=False, **options)
    lines = (store / "lab/tiny/step_10/samples_quiz.jsonl").read_text().splitlines()
    assert [json.loads(line)["doc_id"] for line in lines] == [0, 1, 2, 3]


def test_it_takes_new_results_and_keeps_the_old(released, store, study):
    grid = HubCheckpoints("lab/tiny", step=frozen.STEPS)
    evaluate(grid, {"interrupted": lambda checkpoint: checkpoint.step}, store, progress=False)
    now, before = open_results(store), frozen_dataset(released)
    assert "pending" not in now["status"]
    xr.testing.assert_equal(*(dataset.drop_sel(task="interrupted") for dataset in (now, before)))


def test_opening_it_writes_nothing(store):
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    open_items(store).compute()
    open_results(store)
    assert housekeeping.check(store).empty
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


@pytest.mark.parametrize("action", ["compact", "merge"])
def test_it_is_the_same_after_housekeeping(released, store, tmp_path, action):
    if action == "compact":
        assert housekeeping.compact(store) > 0
    else:
        store = tmp_path / "new"
        assert housekeeping.merge(released, store).empty
    xr.testing.assert_identical(open_results(store), frozen_dataset(released))
    pd.testing.assert_frame_equal(open_items(store).compute(), open_items(released).compute())


@pytest.mark.parametrize("how", ["cut", "zero"])
@pytest.mark.parametrize("kind", ["records", "items", "sweeps"])
def test_damage_to_one_of_its_files_is_named_and_spoils_no_other(released, store, kind, how):
    path = max((store / "_store" / kind).rglob("*.*"), key=lambda path: path.stat().st_size)
    path.write_bytes(DAMAGES[how](path.read_bytes(), path.stat().st_size // 2))
    with pytest.warns(StepgridWarning, match=path.name):
        dataset, items = open_results(store), open_items(store).compute()
    assert len(items)
    xr.testing.assert_equal(
        dataset["acc"].fillna(whole := frozen_dataset(released)["acc"].sel(dataset.indexes)), whole
    )


def test_its_numbers_are_computed_again_today(released, study, tmp_path):
    """If this fails because a formula was changed on purpose, raise that measure's `version`."""
    for grid, tasks, options in study.finished_sweeps():
        evaluate(grid, tasks, tmp_path / "again", progress=False, **options)
    again = open_results(tmp_path / "again")
    before = frozen_dataset(released).sel(again.indexes)
    added = [name for name in again if name not in before]
    assert all("_stderr" in name or name.startswith("n_") for name in added)
    for name, values in again.drop_vars(added).items():
        if "_stderr" in name:  # More tasks have one now.
            values = values.where(before[name].notnull())
        if values.dtype.kind == "f":
            xr.testing.assert_allclose(values.variable, before[name].variable, rtol=1e-4, atol=1e-4)
        else:
            xr.testing.assert_equal(values.variable, before[name].variable)
    for attribute in "settings", "groups":
        assert json.loads(again.attrs[attribute]).items() <= json.loads(before.attrs[attribute]).items()
    items, old_items = open_items(tmp_path / "again").compute(), open_items(released).compute()
    order = ["family", "step", "task", "doc_id"]
    items, old_items = (
        f.sort_values(order, ignore_index=True).drop(columns="loglikelihoods") for f in (items, old_items)
    )
    assert set(items) - set(old_items) == {"n_bytes", "pooling"}
    pd.testing.assert_frame_equal(items[list(old_items)], old_items, rtol=1e-4, atol=1e-4)


def test_the_classes_that_users_measures_refer_to_go_into_keys_as_they_did():
    classes = [getattr(measures, name) for name in ("Measure", "Description", "Result", "TextLoss", "Pairs")]
    assert Fingerprint().of(classes) == "34d7aec9152ba147719468dbcbe74e71"
