"""What `watch` holds, misses and leaves alone. A task plays the trainer, so it saves while watch is busy."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results, watch
from stepgrid.measures import WeightStats
from stepgrid.sweep.watch import _poller

from support import lab
from support.watching import held_in, stop_after, wait_for

QUICKLY = {"every": 0.01, "until_idle": 0}


@pytest.fixture
def folder(tmp_path):
    for step in 1, 2:
        lab.train(tmp_path / "run", step, marked=True)
    return tmp_path / "run"


def steps_done(dataset):
    return dataset["step"].values[(dataset["status"] == "done").values.ravel()].tolist()


def test_its_results_are_those_of_evaluate_and_are_not_computed_twice(folder, out, capsys):
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("*/*")}
    with lab.unwarned():
        live = watch(folder, lab.task(1), out, **QUICKLY)
        assert capsys.readouterr().out.splitlines()[0] == "run/seed0/step1  score  value 1.0001e+08"
        later = evaluate(LocalCheckpoints(folder), lab.task(1), out, progress=False)
        again = watch(folder, lab.task(1), out, **QUICKLY)
    assert live.identical(later)
    assert live.identical(again)
    assert capsys.readouterr().out == ""
    assert len(list(out.glob("_store/sweeps/*"))) == 1
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("*/*")} == before


def test_a_checkpoint_is_not_read_before_its_trainer_has_marked_it(folder, out, monkeypatch):
    monkeypatch.setattr(_poller, "SETTLING", 0.05)
    lab.train(folder, 3)
    with pytest.warns(StepgridWarning, match="Not yet whole.*checkpoint-3"):
        assert steps_done(watch(folder, lab.task(1), out, **QUICKLY)) == [1, 2]


def test_a_run_with_no_marks_is_read_once_it_has_settled(tmp_path, out, monkeypatch):
    monkeypatch.setattr(_poller, "SETTLING", 0.05)
    lab.new_run(tmp_path / "run", [1, 2])
    (tmp_path / "run/checkpoint-2/config.json").unlink()
    with pytest.warns(StepgridWarning, match="Not yet whole.*checkpoint-2"):
        assert steps_done(watch(tmp_path / "run", lab.task(1), out, **QUICKLY)) == [1]


def test_the_budget_bounds_what_is_held_and_a_miss_is_reported_once(tmp_path, out):
    folder = tmp_path / "run"
    for step in 1, 2, 3, 4:
        lab.train(folder, step, marked=True, save_steps=1)
    size = sum(path.stat().st_size for path in (folder / "checkpoint-1").iterdir())

    def count_holds(checkpoint):
        if checkpoint.step == 1:
            for step in 1, 2, 3:
                lab.rotate(folder, step)
            time.sleep(0.1)
        return len(held_in(out))

    with pytest.warns(StepgridWarning) as caught:
        dataset = watch(folder, count_holds, out, disk_budget=2 * size, **QUICKLY)
    [message] = [str(warning.message) for warning in caught]
    assert "checkpoint-3 was deleted before a copy was held. Raise disk_budget" in message
    assert steps_done(dataset) == [1, 2, 4]
    assert dataset["value"].max() == 2


def test_steps_that_went_before_it_began_are_reported_once(tmp_path, out):
    for step in 30, 40:
        lab.train(tmp_path / "run", step, marked=True, save_steps=10)
    with pytest.warns(StepgridWarning, match="Missed: .* had steps 10, 20") as caught:
        watch(tmp_path / "run", lab.task(1), out, **QUICKLY)
    assert len(caught) == 1


def test_a_step_that_is_saved_again_is_scored_again(folder, out, monkeypatch):
    monkeypatch.setattr(_poller, "SETTLING", 0.05)

    def train_again():
        wait_for(lambda: list(out.glob("run/step_2/*")))
        lab.train(folder, 2, weights=7, marked=True)

    with ThreadPoolExecutor() as pool, stop_after(3):
        pool.submit(train_again)
        dataset = watch(folder, lab.task(1), out, every=0.01)
    assert lab.Score.of(dataset["value"].sel(step=2).item()).weights == 7


def test_another_disk_gets_copies(folder, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.warns(StepgridWarning, match="copied into") as caught:
        assert steps_done(watch(folder, lab.task(1), out, **QUICKLY)) == [1, 2]
    assert len(caught) == 1


def test_a_checkpoint_that_failed_stays_held_for_the_next_watch(folder, out):
    with pytest.warns(StepgridWarning) as caught:
        watch(folder, lab.task(1, fails_at=[2]), out, **QUICKLY)
    assert "still holds 1 checkpoint" in str(caught[-1].message)
    lab.rotate(folder, 2)
    assert steps_done(watch(folder, lab.task(1), out, **QUICKLY)) == [1, 2]
    assert not held_in(out)


def test_selectors_may_name_what_does_not_exist_yet(tmp_path, out):
    for rate, seed, step in ("1e-3", 0, 1), ("1e-3", 0, 5), ("1e-3", 1, 5), ("3e-4", 0, 5):
        lab.train(tmp_path / f"runs/lr{rate}/seed{seed}", step, marked=True)
    selectors = {"lr": [0.001, 0.1], "seed": [0, 9], "tokens": "4..", "tokens_per_step": 2}
    watch(tmp_path / "runs/lr{lr}/seed{seed}", lab.task(1), out, **selectors, **QUICKLY)
    stored = open_results(out)
    assert (stored["family"].item(), stored["seed"].item(), stored["step"].item()) == ("runs[lr=1e-3]", 0, 5)


def test_tensorboard_gets_earlier_results_and_each_new_one(folder, out, tmp_path):
    evaluate(LocalCheckpoints(folder, step=1), lab.task(1), out, progress=False)
    lab.rotate(folder, 1)
    watch(folder, lab.task(1), out, tensorboard=tmp_path / "tb", **QUICKLY)
    events = EventAccumulator(str(tmp_path / "tb/run/unknown/seed0")).Reload()
    assert [event.step for event in events.Scalars("score/value")] == [1, 2]


def test_a_run_that_never_starts_gives_an_empty_dataset(tmp_path, out):
    with pytest.warns(StepgridWarning, match="No checkpoint was found"):
        assert not watch(tmp_path / "run", lab.task(1), out, **QUICKLY)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (WeightStats(reference="previous"), {}, "Give it a Checkpoint that stays"),
        (lab.task(1), {"step": "log:5"}, "until a run has ended"),
        (lab.task(1), {"disk_budget": 10}, "disk_budget is 10 Bytes"),
        (lab.task(1), {"evry": 1}, "evry"),
        (lab.task(1), {"wandb": "a/b/c"}, "W&B"),
    ],
)
def test_bad_arguments_leave_nothing_held(folder, out, refused, task, options, message):
    with refused(message, Exception):
        watch(folder, task, out, **QUICKLY | options)
    assert not (out / ".held").exists()


def test_a_narrower_selection_keeps_the_only_copy_of_a_checkpoint(folder, out):
    with stop_after(1), pytest.warns(StepgridWarning, match="still holds 1 checkpoint"):
        watch(folder, lab.task(1), out, **QUICKLY)
    shutil.rmtree(folder / "checkpoint-2")
    with pytest.warns(StepgridWarning, match="still holds 1 checkpoint"):
        watch(folder, lab.task(1), out, step=1, **QUICKLY)
    assert steps_done(watch(folder, lab.task(1), out, **QUICKLY)) == [1, 2]


def test_a_checkpoint_that_another_task_has_scored_is_held_too(folder, out):
    def rotating(checkpoint):
        wait_for(lambda: checkpoint.step == 2 or len(held_in(out)) == 2)
        shutil.rmtree(folder / "checkpoint-2", ignore_errors=True)
        return 0

    evaluate(LocalCheckpoints(folder), lab.task(1), out, progress=False)
    assert steps_done(watch(folder, rotating, out, **QUICKLY)) == [1, 2]
