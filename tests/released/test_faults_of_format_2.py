"""What the release of format 2 got wrong is pointed out and computed again, and what it leaked is erased."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_items, open_results
from stepgrid import store as housekeeping

from support import frozen, lab

IN_DOUBT = {
    *(("tiny", step, task) for step in frozen.STEPS for task in ("halved", "reads", "after")),
    ("convbert", 5, "pairs"),  # Step 10 was scored before step 0, and so was not padded.
}


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-2-faulty"), tmp_path / "results")


def doubted_in(store):
    with pytest.warns(StepgridWarning, match="7 cells of .* may be wrong"):
        is_doubted = open_results(store)["may_be_wrong"].to_series()
    return {(family, step, task) for family, _, _, step, task in is_doubted[is_doubted].index}


def test_readers_are_told_which_cells_may_be_wrong(store):
    assert doubted_in(store) == IN_DOUBT
    with pytest.warns(StepgridWarning, match="1 cell of pairs may be wrong"):
        open_items(store, task="pairs")
    with lab.unwarned():
        assert "may_be_wrong" not in open_results(store, task="base").coords


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a function's key follows its bytecode")
@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_the_next_sweep_computes_those_and_no_others(store, tmp_path, hub, monkeypatch):
    monkeypatch.chdir(frozen.Study(tmp_path / "study", hub).folder)
    before = housekeeping.provenance(store).set_index(["family", "step", "task"])["started"]
    for grid, tasks, _ in frozen.faulty_sweeps(Path.cwd(), hub):
        for label in tasks.keys() - {"private"}:
            evaluate(grid, {label: tasks[label]}, store)
            evaluate(grid, {label: tasks[label]}, tmp_path / "fresh")
    after = housekeeping.provenance(store).set_index(["family", "step", "task"])["started"]
    assert set(after.index[after != before]) == IN_DOUBT
    mended, fresh = open_results(store), open_results(tmp_path / "fresh")
    assert "may_be_wrong" not in mended.coords
    for name in "loss", "margin", "value":
        xr.testing.assert_allclose(mended[name].variable, fresh[name].variable, atol=1e-4)


def leaks_in(store):
    texts = [path.read_text() for path in store.rglob("*.json")]
    texts += [pd.read_parquet(path).to_csv() for path in store.rglob("*.parquet")]
    return {leak for leak in ("in-the-source", "PRIVATE-ROW") if leak in "".join(texts)}


@pytest.mark.parametrize("action", ["compact", "merge"])
def test_housekeeping_erases_source_and_dropped_rows_and_keeps_the_doubts(store, tmp_path, action):
    assert len(leaks_in(store)) == 2
    if action == "compact":
        housekeeping.compact(store)
    else:
        housekeeping.merge(store, store := tmp_path / "new")
    assert not leaks_in(store)
    assert doubted_in(store) == IN_DOUBT
    assert housekeeping.check(store).empty
