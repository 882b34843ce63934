"""The store stays whole, whatever happens to it."""

import errno
import os
from pathlib import Path

import pytest

from stepgrid import LocalCheckpoints, evaluate, open_items, open_results

from support import tiny


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_newer_store_is_refused_untouched(run, quiz, out, refused):
    evaluate(run[:1], quiz, out)
    (out / "_store" / "format.json").write_text('{"format": 99}')
    before = snapshot(out)
    for use in open_results, open_items, lambda folder: evaluate(run, quiz, folder):
        with refused("Upgrade stepgrid"):
            use(out)
    assert snapshot(out) == before


def test_a_folder_that_is_no_store_is_refused(out, refused):
    with refused("holds no stepgrid results", FileNotFoundError):
        open_results(out / "nowhere")


def test_a_full_disk_leaves_the_store_intact(run, quiz, out, monkeypatch, refused):
    fsync = os.fsync

    def filling(descriptor):
        if list(out.glob("_store/records/*/[0-9]*.parquet")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, refused("is full.*run again", OSError):
        patch.setattr(os, "fsync", filling)
        evaluate(run, quiz, out)
    assert open_results(out)["status"].values.ravel().tolist() == ["pending", "pending", "done"]
    assert not list(out.rglob("*.partial"))
    assert (evaluate(run, quiz, out)["status"] == "done").all()


def test_labels_stay_inside_the_folder(tmp_path, quiz, out):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1]), family="../../up", size="é/*")
    evaluate(grid, {"../x" * 99: quiz}, out, log_samples=True)
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["out", "run"]
    assert max(len(path.name.encode()) for path in out.rglob("*")) <= 255
    assert open_results(out)["family"].item() == "../../up"


def test_a_store_opens_before_its_first_result(run, out):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(run, interrupt, out)
    assert open_results(out)["status"].values.ravel().tolist() == ["pending"] * 3
