"""Downloads, disk space and the hub's faults."""

import shutil
import subprocess
import sys
import time

import pytest
import xarray as xr
from huggingface_hub import constants, scan_cache_dir

from stepgrid import HubCheckpoints, StepgridWarning, evaluate, open_results
from stepgrid.cli._main import main
from stepgrid.weights import _loading

from support import tiny
from support.hub import bytes_under


def sweep(grid, *arguments, **options):
    return evaluate(grid, "agreement", *arguments, **{"limit": 4} | options)


def downloaded(home):
    return bytes_under(home / "hub") + bytes_under(home / "scratch")


@pytest.mark.parametrize("mirror", [False, True])
def test_only_what_loads_is_fetched_and_by_commit(hub, mirror):
    spare = dict.fromkeys(["pytorch_model.bin", "optimizer.pt", "modeling.py", "onnx/config.json"], b"x")
    commit, hub.mirror = hub.publish("lab/tiny", "step5", tiny.files() | spare), mirror
    assert sweep(HubCheckpoints("lab/tiny", step=5))["commit"].item() == commit
    fetched = [path for _, path in hub.requests if "/resolve/" in path]
    assert {path.partition(f"/{commit}/")[2] for path in fetched} == set(tiny.files())
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_a_tokenizer_costs_no_weights_and_one_commit_serves_both(hub, published):
    checkpoint = published([2])[0]
    assert checkpoint.tokenizer("The")["input_ids"]
    assert hub.downloads() == []
    commit = checkpoint.config["commit_hash"]
    hub.publish("lab/tiny", "step2", tiny.files(99))
    assert not checkpoint.model.training
    assert hub.downloads() == [f"/lab/tiny/resolve/{commit}/model.safetensors"]


def test_a_rerun_downloads_nothing_and_works_offline(hub, published, tmp_path, loads):
    grid = published(clean_cache=True)
    first = sweep(grid, tmp_path / "out")
    hub.requests.clear()
    xr.testing.assert_identical(sweep(grid, tmp_path / "out"), first)
    assert all("/api/" in path for _, path in hub.requests)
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
        ("GET /api", 429),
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


def test_a_corrupt_cached_file_is_named_and_never_scored(published, home, refused):
    sweep(published([2]))
    blob = next(home.glob("hub/*/snapshots/*/model.safetensors")).resolve()
    blob.write_bytes(blob.read_bytes()[:-4] + b"\0\0\0\0")
    with refused(f"does not match the hub's hash. Delete {blob}", RuntimeError):
        sweep(published([2]))


def test_a_gated_repo_says_how_to_log_in_and_shows_no_token(hub, published, monkeypatch, tmp_path, capsys):
    published([2])
    hub.gated.add("lab/tiny")
    monkeypatch.setenv("HF_TOKEN", token := "hf_" + "s3cret" * 6)
    assert (
        main(["run", "lab/tiny", "--step", "2", "--tasks", "agreement", "--output", str(tmp_path / "o")]) == 1
    )
    printed = capsys.readouterr().err
    assert "hf auth login" in printed
    assert token not in printed + open_results(tmp_path / "o")["error"].item()


def test_clean_cache_leaves_only_what_was_there(hub, published, home):
    published([10])[0].model  # noqa: B018
    before = sorted(home.glob("hub/**/*")), downloaded(home)
    grid = published(clean_cache=True)
    sweep(grid)
    assert len(hub.downloads()) == 3
    for checkpoint in grid:
        assert checkpoint.model(**checkpoint.tokenizer("The", return_tensors="pt")).logits.isfinite().all()
    assert (sorted(home.glob("hub/**/*")), downloaded(home)) == before


def test_a_budget_of_one_checkpoint_works_and_a_smaller_one_is_refused(published, home, refused):
    size = sum(map(len, tiny.files().values()))
    assert (sweep(published(), disk_budget=size)["status"] == "done").all()
    assert downloaded(home) == 0
    with refused("disk_budget is 1.0 kB, but one checkpoint takes"):
        sweep(published(), disk_budget="1kB")


def test_a_nearly_full_cache_disk_sends_downloads_to_scratch(published, home, monkeypatch):
    usage = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(total=10**12, free=10**9))
    with pytest.warns(StepgridWarning, match="downloaded to scratch"):
        assert (sweep(published())["status"] == "done").all()
    assert downloaded(home) == 0


@pytest.mark.parametrize("clean_cache", [True, False])
def test_what_a_killed_process_left_is_removed_by_the_next_run(hub, published, run, home, clean_cache):
    published([2])
    hub.seconds_per_download = 60
    fetch = (
        "from stepgrid import HubCheckpoints; from stepgrid.weights._fetch import Fetcher;"
        f"Fetcher(HubCheckpoints('lab/tiny', step=2, clean_cache={clean_cache})._specs[0]).fetch()"
    )
    with subprocess.Popen([sys.executable, "-c", fetch]) as process:
        while not hub.downloads():
            assert process.poll() is None
            time.sleep(0.02)
        sweep(run[:1])
        assert list(home.rglob("*.incomplete")), "a live download must be left alone"
        process.kill()
    sweep(run[:1])
    assert not list(home.rglob("*.incomplete"))
    assert bytes_under(home / "scratch") == 0


def test_the_next_download_overlaps_scoring(hub, published, monkeypatch):
    load_model, ahead = _loading.load_model, []

    def waiting(*arguments):
        deadline, wanted = time.monotonic() + 20, min(len(ahead) + 2, 3)
        while len(hub.downloads()) < wanted and time.monotonic() < deadline:
            time.sleep(0.01)
        ahead.append(len(hub.downloads()))
        return load_model(*arguments)

    monkeypatch.setattr(_loading, "load_model", waiting)
    sweep(published())
    assert ahead == [2, 3, 3]


def test_download_then_sweep_offline(hub, published, tmp_path, monkeypatch):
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
