"""What a sweep keeps on disk, and when it downloads."""

import shutil
import subprocess
import sys
import time

import pytest

from stepgrid import StepgridWarning, evaluate
from stepgrid.measures import WeightStats, WordBoundaries

from support import tiny
from support.hub import bytes_under
from support.inside import ModelPool
from support.tasks import sweep


def downloaded(home):
    return bytes_under(home / "hub") + bytes_under(home / "scratch")


def test_clean_cache_leaves_only_what_was_there(hub, published, home):
    published([10])[0].model  # noqa: B018
    before = sorted(home.glob("hub/**/*")), downloaded(home)
    grid = published(clean_cache=True)
    sweep(grid)
    assert len(hub.downloads()) == 3
    for checkpoint in grid:
        assert checkpoint.model(**checkpoint.tokenizer("The", return_tensors="pt")).logits.isfinite().all()
    assert (sorted(home.glob("hub/**/*")), downloaded(home)) == before


def test_a_budget_of_one_checkpoint_is_enough(published, home):
    size = sum(map(len, tiny.files().values()))
    assert (sweep(published(), disk_budget=size)["status"] == "done").all()
    assert downloaded(home) == 0


def test_a_budget_of_less_than_one_checkpoint_is_refused(published, refused):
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
    fill, ahead = ModelPool.fill, []

    def waiting(*arguments):
        deadline, wanted = time.monotonic() + 20, min(len(ahead) + 2, 3)
        while len(hub.downloads()) < wanted and time.monotonic() < deadline:
            time.sleep(0.01)
        ahead.append(len(hub.downloads()))
        return fill(*arguments)

    monkeypatch.setattr(ModelPool, "fill", waiting)
    sweep(published())
    assert ahead == [2, 3, 3]


@pytest.mark.filterwarnings("ignore:.*same_weights_as")
def test_no_weights_are_fetched_unless_a_task_still_needs_them(hub, published, home, tmp_path, loads):
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    grid, measure = published(), WordBoundaries(tmp_path / "text.txt")
    hub.publish("lab/tiny", "step200", tiny.files(10))
    evaluate(published(clean_cache=True), WeightStats(), tmp_path / "out", progress=False)
    ds = evaluate(grid, [measure, WeightStats()], tmp_path / "out", progress=False)
    assert (ds["status"] == "done").all() and (ds["boundary_recall"].sel(task="text") == 1).all()
    assert len(loads) == 3 and not list(home.rglob("*.safetensors")) and list(home.rglob("tokenizer.json"))
    assert ds["params"].notnull().all() and (ds["same_weights_as"] != "").sum() == 2
