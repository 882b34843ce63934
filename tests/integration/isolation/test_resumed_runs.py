"""A run that is resumed from an earlier step: its newest saves stand, and what it abandoned is set apart."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import transformers

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, import_logs, open_results, store, watch
from stepgrid.measures import TextLoss

from support import tiny
from support.inside import Watch, watch_poller
from support.watching import held_in

OPTIONS = {"every": 0.05, "until_idle": 0.3, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:Other steps of their run")


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.TEXT)
    monkeypatch.setattr(watch_poller, "SETTLING", 0.1)


def save(step, seed=None, losses=None, *, is_broken=False):
    model = tiny.model(seed=step if seed is None else seed)
    model.lm_head.weight.data *= float("nan") if is_broken else 1
    shutil.rmtree(folder := Path(f"run/checkpoint-{step}"), ignore_errors=True)
    log = [{"step": 10 * number, "loss": loss} for number, loss in enumerate(losses or (), 1)]
    state = {"global_step": step, "log_history": log}
    (tiny.save(folder, model) / "trainer_state.json").write_text(json.dumps(state))


def sweep(out, **selectors):
    return evaluate(LocalCheckpoints("run", **selectors), TextLoss("text.txt"), out)


def curve(out, **selectors):
    dataset = open_results(out, **selectors)
    return dict(zip(dataset["step"].values.tolist(), dataset["loss"].values.ravel().tolist(), strict=True))


def watch_while(out, **after_step):
    """Each of `after_step` is what the trainer does once so many checkpoints have been scored."""
    finish, finished = Watch._finish, []

    def finishing(watching, result):
        finish(watching, result)
        finished.append(result)
        after_step.get(f"after_{len(finished)}", lambda: None)()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Watch, "_finish", finishing)
        return watch("run", TextLoss("text.txt"), out, **OPTIONS)


def resume_from_10(*, deleting):
    for step in (30, 40) if deleting else ():
        shutil.rmtree(f"run/checkpoint-{step}")
    save(20, seed=99)


def test_abandoned_steps_leave_the_curve_and_stay_in_the_store(out):
    for step in 10, 20, 30, 40:
        save(step)
    sweep(out)
    before = curve(out)
    resume_from_10(deleting=True)
    with pytest.warns(StepgridWarning, match="trained again from before steps 30, 40"):
        resumed = sweep(out)
    after = {10: before[10], 20: resumed["loss"].sel(step=20).item()}
    store.compact(out)
    store.merge(out, into="copy")
    for folder in out, "copy":
        assert curve(folder) == after
        assert curve(folder, abandoned=True) == before | after

    save(30, seed=98)
    sweep(out)
    assert list(curve(out)) == [10, 20, 30]
    assert curve(out)[30] != before[30]
    assert store.drop(out, abandoned=True, yes=True)["step"].tolist() == [40]


@pytest.mark.parametrize("deleting", [True, False])
@pytest.mark.parametrize("scored_by_then", [2, 4])
def test_a_watch_sees_its_run_go_back(out, deleting, scored_by_then):
    for step in 10, 20, 30, 40:
        save(step)
    with pytest.warns(StepgridWarning, match="trained again from before steps 30, 40"):
        dataset = watch_while(out, **{f"after_{scored_by_then}": lambda: resume_from_10(deleting=deleting)})
    assert dataset["step"].values.tolist() == [10, 20]
    watch_while(out)
    assert list(curve(out)) == [10, 20]
    assert curve(out)[20] == pytest.approx(sweep("fresh", step=20)["loss"].item())


def test_the_trainers_own_log_shows_which_folders_it_has_left_behind(out):
    for step in 10, 20, 30:
        save(step, losses=[5, 4, 9][: step // 10])
    sweep(out)
    save(20, seed=99, losses=[5, 3])
    with pytest.warns(StepgridWarning, match="went another way: .*checkpoint-30"):
        sweep(out)
    with pytest.warns(StepgridWarning, match="checkpoint-30 is left out"):
        watch_while("watched")
    assert list(curve(out)) == list(curve("watched")) == [10, 20]


@pytest.mark.parametrize("steps", [None, 20])
def test_repairing_one_step_abandons_no_other(out, steps):
    for step in 10, 20, 30:
        save(step, losses=[5, 4, 3][: step // 10])
    sweep(out)
    save(20, seed=99, losses=[5, 4])
    sweep(out, step=steps)
    assert list(curve(out)) == [10, 20, 30]


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_a_save_that_diverged_is_let_go_once_it_is_replaced(out):
    save(10), save(20, is_broken=True)
    watch_while(out, after_2=lambda: save(20), after_3=lambda: shutil.rmtree("run/checkpoint-20"))
    before = curve(out)
    assert not held_in(out)
    watch_while(out)
    assert curve(out) == before
    assert before[20] > 0


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_a_save_that_is_still_held_does_not_hide_one_that_was_scored_since(out):
    save(10), save(20, is_broken=True)
    watch_while(out)
    assert len(held_in(out)) == 1
    save(20)
    good = sweep(out)["loss"].sel(step=20).item()
    shutil.rmtree("run/checkpoint-20")
    watch_while(out)
    assert curve(out)[20] == good
    assert not held_in(out)


OVERWRITES_ITS_WEIGHTS = """
import sys, stepgrid, pathlib
class Overwrites(stepgrid.measures.Measure):
    def run(self, checkpoint):
        checkpoint.score(["the cat"])
        pathlib.Path(sys.argv[1]).write_bytes(b"")
        return checkpoint.score(["the doctors"]).loglikelihoods[0]
stepgrid.evaluate(stepgrid.LocalCheckpoints("run"), Overwrites())
"""


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_saving_over_a_checkpoint_in_use_fails_its_cell_and_not_the_process(name):
    save(10)
    if name.endswith(".bin"):
        Path("run/checkpoint-10/model.safetensors").unlink()
        torch.save(tiny.model().state_dict(), f"run/checkpoint-10/{name}")
    command = [sys.executable, "-c", OVERWRITES_ITS_WEIGHTS, f"run/checkpoint-10/{name}"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "changed while it was being scored" in ended.stderr


@pytest.mark.parametrize(("strategy", "n_missed"), [("epoch", 0), ("steps", 1)])
def test_only_a_trainer_that_saves_by_steps_can_have_missed_some(out, strategy, n_missed):
    rows = [{"input_ids": torch.arange(2), "labels": torch.arange(2)}] * 4
    options = {"num_train_epochs": 1, "per_device_train_batch_size": 1, "use_cpu": True, "report_to": []}
    arguments = transformers.TrainingArguments(
        "run", save_strategy=strategy, save_steps=2, save_total_limit=1, disable_tqdm=True, **options
    )
    transformers.Trainer(tiny.model(), arguments, train_dataset=rows).train()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        watch("run", lambda checkpoint: 1, out, until_idle=0.3, progress=False)
    assert sum("Missed" in str(warning.message) for warning in said) == n_missed


def test_weights_that_are_given_another_step_leave_their_old_one(out):
    folder, task = tiny.save("run/final", tiny.model()), TextLoss("text.txt")
    evaluate(LocalCheckpoints(folder, step=3), task, out)
    with pytest.warns(StepgridWarning, match="under another step"):
        evaluate(LocalCheckpoints(folder, step=60), task, out)
    assert open_results(out)["step"].values.tolist() == [60]

    tiny.save(folder, tiny.model(seed=1))  # New weights in the same folder are a new step.
    evaluate(LocalCheckpoints(folder, step=90), task, out)
    assert open_results(out)["step"].values.tolist() == [60, 90]


@pytest.mark.filterwarnings("ignore:Left out|.*trained again|.*logged other numbers")
@pytest.mark.parametrize("step", [25, 50])
def test_a_run_that_goes_another_way_need_not_save_the_same_steps(out, step):
    for own in 10, 20, 30:
        save(own, losses=[5, 9, 9][: own // 10])
    evaluate(LocalCheckpoints("run"), TextLoss("text.txt"), out)
    save(step, losses=[5, 4])
    evaluate(LocalCheckpoints("run"), TextLoss("text.txt"), out)
    assert open_results(out)["step"].values.tolist() == [10, step]
    import_logs("run", out)
    assert open_results(out, task="training")["loss"].values.ravel().tolist() == [5, 4]


def test_an_edit_to_a_config_abandons_nothing(out):
    for step in 10, 20:
        save(step)
    evaluate(LocalCheckpoints("run"), TextLoss("text.txt"), out)
    shutil.rmtree("run/checkpoint-20")
    Path("run/checkpoint-10/generation_config.json").write_text('{"max_new_tokens": 64}')
    evaluate(LocalCheckpoints("run"), TextLoss("text.txt"), out)
    assert open_results(out)["step"].values.tolist() == [10, 20]
