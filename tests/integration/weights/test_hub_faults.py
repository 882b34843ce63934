"""Sweeps while the hub fails, moves its branches or cannot be reached."""

import random
import subprocess
import sys

import pytest
import xarray as xr

from stepgrid import HubCheckpoints, StepgridWarning, open_results
from stepgrid.cli import main

from support import tiny
from support.tasks import sweep


def test_a_rerun_downloads_nothing(hub, published, tmp_path, loads):
    grid = published(clean_cache=True)
    first = sweep(grid, tmp_path / "out")
    hub.requests.clear()
    xr.testing.assert_identical(sweep(grid, tmp_path / "out"), first)
    assert all(method == "HEAD" for method, _ in hub.requests)
    assert len(loads) == 3


def test_waiting_for_the_hub_takes_no_number_from_the_global_generator(hub, published):
    [checkpoint], state = published([2]), random.getstate()
    hub.fail("api", 503, 1)
    assert checkpoint.config["commit_hash"]
    assert random.getstate() == state


def test_a_rerun_works_when_the_hub_is_gone(hub, published, tmp_path, loads):
    grid = published(clean_cache=True)
    first = sweep(grid, tmp_path / "out")
    hub.close()
    with pytest.warns(StepgridWarning, match="stored commits stand"):
        xr.testing.assert_identical(sweep(grid, tmp_path / "out"), first)
    assert len(loads) == 3


def test_a_stored_commit_never_stands_for_another_repo(hub, published, tmp_path, refused):
    sweep(published([2]), tmp_path / "out")
    with pytest.warns(StepgridWarning), refused("does not have lab/other", RuntimeError):
        sweep(HubCheckpoints("lab/other", family="tiny", step=2), tmp_path / "out")


def test_a_failure_to_fetch_hides_no_stored_result(hub, published, tmp_path, refused):
    grid = published([2], clean_cache=True)
    first = sweep(grid, tmp_path / "out")
    hub.fail("api", 503, 99)
    with refused("Every cell failed", RuntimeError):
        sweep(grid, tmp_path / "out", overwrite=True)
    xr.testing.assert_identical(open_results(tmp_path / "out", limit=4), first)


@pytest.mark.parametrize("count", [3, 10], ids=["asked one by one", "listed"])
def test_a_moved_branch_is_reported_and_scored_again(hub, published, tmp_path, loads, count):
    grid = published(range(2, 2 + count))
    first = sweep(grid, tmp_path / "out")
    commit = hub.publish("lab/tiny", "step3", tiny.files(99))
    with pytest.warns(StepgridWarning, match="Moved.*lab/tiny@step3"):
        second = sweep(grid, tmp_path / "out")
    assert loads[count:] == [3]
    assert second["commit"].sel(step=3).item() == commit
    assert second["margin"].sel(step=3) != first["margin"].sel(step=3)
    xr.testing.assert_identical(open_results(tmp_path / "out", limit=4), second)


def test_a_missing_branch_fails_alone_and_never_falls_back_to_main(hub, published, tmp_path, loads):
    published([2])
    hub.publish("lab/tiny", "main", tiny.files(7))
    hub.publish("lab/tiny", "step4", {"config.json": b"{}"})
    grid = HubCheckpoints("lab/tiny", step=[2, 3, 4])
    with pytest.warns(StepgridWarning, match="2 of 3 cells failed"):
        _, missing, empty = sweep(grid, tmp_path / "out")["error"].values.ravel()
    assert "no such branch: lab/tiny at step3" in missing
    assert "has no weights" in empty
    for step in 3, 4:
        hub.publish("lab/tiny", f"step{step}", tiny.files(step))
    assert (sweep(grid, tmp_path / "out")["status"] == "done").all()
    assert loads == [2, 4, 3]


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ("GET /api", 503),
        ("GET /api", "cut"),
        ("GET .*safetensors", 500),
        ("GET .*safetensors", "cut"),
    ],
)
def test_passing_faults_are_retried(hub, published, where, fault):
    grid = published([2])
    hub.fail(where, fault, 2)
    assert sweep(grid)["status"].item() == "done"
    assert hub.faults[0][2] == 0


def test_what_was_downloaded_can_be_swept_offline(hub, published, tmp_path, monkeypatch):
    expected = sweep(published(clean_cache=True))
    assert main(["download", "lab/tiny", "--step", "2", "10", "200", "404"]) == 1
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = "run lab/tiny --step 2 10 200 404 --tasks agreement --limit 4 --output".split()
    ran = subprocess.run(
        [sys.executable, "-m", "stepgrid", *command, tmp_path / "o"], capture_output=True, text=True
    )
    assert (ran.returncode, hub.requests) == (1, [])
    assert "stepgrid download" in ran.stdout
    xr.testing.assert_equal(open_results(tmp_path / "o", limit=4, step=[2, 10, 200]), expected)


def test_a_tokenizer_from_another_repo_is_part_of_the_key(hub, tmp_path, loads):
    files = tiny.files()
    words = {name: files.pop(name) for name in list(files) if "token" in name}
    hub.publish("lab/bare", "step1", files)
    for expected in 1, 2:
        hub.publish("lab/words", "main", words)
        sweep(HubCheckpoints("lab/bare", step=1, tokenizer="lab/words"), tmp_path / "out")
        assert len(loads) == expected
