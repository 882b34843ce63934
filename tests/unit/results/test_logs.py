"""Training logs, as a task in the store."""

import json

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, import_logs, open_results

from support import tiny

HISTORY = [
    {"step": 10, "loss": 4.0, "learning_rate": 0.5},
    {"step": 10, "eval_loss": 4.2},
    {"step": 20, "loss": 3.0, "note": "text", "status": 1},
    {"step": 20, "eval_loss": 3.3},
    {"step": 20, "train_loss": 3.5},
]


def save_state(folder, history=HISTORY, encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    state = {"global_step": history[-1]["step"], "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state), encoding)
    return folder / "trainer_state.json"


def save_events(folder, time, losses, **options):
    with SummaryWriter(folder / "draft") as writer:
        writer.add_text("config", "text")
        for step, loss in losses.items():
            writer.add_scalar("train/loss", loss, step, **options)
            writer.add_scalar("eval/loss", loss + 1, step, **options)
    return next((folder / "draft").iterdir()).replace(folder / f"events.out.tfevents.{time}.host")


def curve(out, metric="loss", **selectors):
    values = open_results(out, task="training", **selectors)[metric].squeeze(
        ["family", "size", "seed", "task"]
    )
    return values.dropna("step").to_series().to_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_rows_of_one_step_are_joined(tmp_path, out, encoding):
    assert import_logs(save_state(tmp_path / "run" / "checkpoint-20", encoding=encoding), out) == 2
    assert (curve(out, family="run"), curve(out, "eval_loss")) == ({10: 4.0, 20: 3.0}, {10: 4.2, 20: 3.3})
    assert curve(out, "logged_status") == {20: 1}


def test_importing_again_adds_only_what_is_new(tmp_path, out):
    save_state(tmp_path / "run" / "checkpoint-10", HISTORY[:2])
    assert import_logs(tmp_path / "run", out) == 1
    save_state(tmp_path / "run" / "checkpoint-100", [*HISTORY, {"step": 100, "loss": float("nan")}])
    assert [import_logs(tmp_path / "run", out) for _ in range(2)] == [2, 0]
    assert curve(out) == {10: 4.0, 20: 3.0}


def test_a_log_joins_the_labels_of_its_stored_checkpoints(tmp_path, out, stepgrid):
    save_state(tiny.run(tmp_path / "run", [20]) / "checkpoint-20")
    evaluate(LocalCheckpoints(tmp_path / "run", family="mine", seed=3), "agreement", out, limit=2)
    stepgrid("import run --output out")
    dataset = open_results(out)
    assert (dataset["family"].item(), dataset["seed"].item(), dataset.sizes["task"]) == ("mine", 3, 2)
    shown = stepgrid("show out").out
    assert "3.0000" in shown
    assert "4.0000" not in shown  # No checkpoint has that step.


@pytest.mark.parametrize("last", ["last", ["last"]])
def test_the_last_step_is_a_checkpoints_even_if_the_log_goes_further(tmp_path, out, last):
    save_state(tiny.run(tmp_path / "run", [10]))
    evaluate(LocalCheckpoints(tmp_path / "run"), "agreement", out, limit=2)
    import_logs(tmp_path / "run", out)
    dataset, by = open_results(out), {"all": ["agreement"]}
    assert open_results(out, step=last)["step"].item() == 10
    assert open_results(out, step=last, task="training")["step"].item() == 20
    assert dataset.dynamics.group(by, step=last)["step"].item() == 10
    assert dataset.dynamics.table(step=last).to_markdown() == dataset.dynamics.table(step=10).to_markdown()


@pytest.mark.parametrize("end", ["", "/checkpoint-{step}"])
def test_a_template_labels_each_run(tmp_path, out, end):
    for rate, seed in ("1e-3", 0), ("1e-3", 1), ("3e-4", 0):
        history = [{"step": 5, "loss": float(rate) + seed, "lr": 0.0}]
        save_state(tmp_path / f"runs/lr{rate}/seed{seed}/checkpoint-5", history)
    import_logs(f"{tmp_path}/runs/lr{{lr}}/seed{{seed}}{end}", out, tokens_per_step=8)
    assert curve(out, lr=1e-3, seed=1) == {5: 1.001}
    assert curve(out, lr=3e-4, tokens=40) == {5: 3e-4}


@pytest.mark.parametrize("new_style", [False, True])
def test_a_resumed_run_loses_the_steps_that_it_abandoned(tmp_path, out, new_style):
    save_events(tmp_path / "run", 1700000000, {1: 9.0, 2: 8.0, 3: 7.0, 5: 6.0}, new_style=new_style)
    save_events(tmp_path / "run", 1700000500, {3: 5.0, 4: 4.0}, new_style=new_style)
    import_logs(tmp_path / "run", out)
    assert curve(out) == {1: 9, 2: 8, 3: 5, 4: 4}
    assert curve(out, "eval_loss") == {1: 10, 2: 9, 3: 6, 4: 5}


def save_in_one_file(folder, *starts):
    with SummaryWriter(folder) as writer:
        for step, loss in (point for losses in starts for point in losses.items()):
            writer.add_scalar("eval/loss", loss + 1, step)
            writer.add_scalar("train/loss", loss, step)
    return folder


def test_a_run_that_goes_back_within_one_file_loses_the_steps_that_it_abandoned(tmp_path, out):
    import_logs(save_in_one_file(tmp_path / "run", {1: 9.0, 2: 8.0, 3: 7.0, 5: 6.0}, {3: 5.0, 4: 4.0}), out)
    assert curve(out) == {1: 9, 2: 8, 3: 5, 4: 4}
    assert curve(out, "eval_loss") == {1: 10, 2: 9, 3: 6, 4: 5}


def test_two_runs_in_one_file_are_not_spliced(tmp_path, out, refused):
    with refused("it holds two runs"):
        import_logs(save_in_one_file(tmp_path / "run", {1: 9.0, 2: 8.0, 3: 7.0}, {1: 5.0, 2: 4.0}), out)


def test_an_event_file_that_is_being_written_gives_what_it_has(tmp_path, out):
    file = save_events(tmp_path / "run", 1700000000, {1: 9.0, 2: 8.0})
    file.write_bytes(file.read_bytes()[:-9])
    import_logs(file, out)
    assert (curve(out), curve(out, "eval_loss")) == ({1: 9, 2: 8}, {1: 10})


def test_several_runs_are_never_taken_for_one(tmp_path, out, refused):
    for number in 0, 1:
        save_events(tmp_path / "events" / f"version_{number}", 1700000000 + number, {1: 9.0, 2: number})
        save_state(tmp_path / "states" / str(number) / "run", [{"step": 1, "loss": number + 1}])
    with refused("they are of two runs"):
        import_logs(tmp_path / "events", out)
    with refused("not one run's folder"):
        import_logs(tmp_path / "states", out)
    with refused("Both .* would be states/seed0"):
        import_logs(tmp_path / "states/{_}/run", out)
    assert not out.exists()
    import_logs(tmp_path / "states/0/run", out)
    with refused("differs from that in .* Give this one another family"):
        import_logs(tmp_path / "states/1/run", out)
    assert curve(out) == {1: 1}


def test_a_folder_that_was_trained_into_again_is_said_to_have_changed(tmp_path, out):
    import_logs(save_state(tmp_path / "run"), out)
    with pytest.warns(StepgridWarning, match="changed from step 10.*steps 20 are not in the new log"):
        import_logs(save_state(tmp_path / "run", [{"step": 10, "loss": 5.0}]), out)
    assert curve(out)[10] == 5
    assert np.isnan(open_results(out, step=10).get("eval_loss", np.nan))


@pytest.mark.parametrize("text", ['{"log_history": [{"st', "{}", "[]", '{"log_history": [{"loss": 1}]}'])
def test_a_broken_state_is_named(tmp_path, out, refused, text):
    (tmp_path / "trainer_state.json").write_text(text)
    with refused("trainer_state.json is not a Trainer's state"):
        import_logs(tmp_path, out)


def test_a_folder_with_no_log_is_refused(tmp_path, out, refused):
    with refused("no trainer_state.json or TensorBoard event file", FileNotFoundError):
        import_logs(tmp_path, out)


def test_one_tag_in_two_folders_is_two_curves(tmp_path, out):
    save_events(tmp_path / "run/train", 1700000000, {10: 9.0, 20: 8.0, 30: 7.0})
    save_events(tmp_path / "run/val", 1700000001, {20: 5.0})
    import_logs(tmp_path / "run", out)
    assert curve(out, "train_loss") == {10: 9, 20: 8, 30: 7}
    assert curve(out, "val_train_loss") == {20: 5}


def test_resuming_abandons_every_tag_from_that_step(tmp_path, out):
    save_events(tmp_path / "run", 1700000000, {10: 9.0, 20: 8.0, 30: 7.0, 40: 6.0})
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_scalar("train/loss", 1.0, 30)
    import_logs(tmp_path / "run", out)
    assert (curve(out), curve(out, "eval_loss")) == ({10: 9, 20: 8, 30: 1}, {10: 10, 20: 9})


def test_a_second_value_at_one_step_is_kept_apart(tmp_path, out):
    import_logs(save_state(tmp_path / "run", [*HISTORY, {"step": 20, "eval_loss": 7.0}]), out)
    assert (curve(out, "eval_loss")[20], curve(out, "eval_loss_2")) == (3.3, {20: 7})


def test_stated_tokens_go_before_logged_ones_and_one_label_leaves_the_others(tmp_path, out):
    folder = tiny.run(tmp_path / "run")
    save_state(folder, [{"step": step, "loss": 1.0, "num_input_tokens_seen": 7} for step in (5, 10)])
    grid = LocalCheckpoints(folder, family="mine", seed=1, step=10, tokens_per_step=100)
    evaluate(grid, lambda _: 0, out, progress=False)
    import_logs(folder, out, seed=1)
    found = open_results(out)
    assert (found["family"].item(), found["tokens"].values.ravel().tolist()) == ("mine", [7, 1000])


@pytest.mark.parametrize(("other", "expected"), [(1004, 1002), (2000, np.nan)])
def test_seeds_may_differ_a_little_in_their_tokens(tmp_path, out, other, expected):
    for seed, tokens in enumerate([1000, other]):
        save_state(tmp_path / f"seed{seed}", [{"step": 1, "loss": 1.0, "num_input_tokens_seen": tokens}])
    import_logs(tmp_path / "seed{seed}", out)
    np.testing.assert_equal(open_results(out)["tokens"].item(), expected)


def test_the_last_step_is_a_checkpoints_unless_there_is_only_a_log(run, tmp_path, out):
    evaluate(run[:2], lambda _: 1, out)
    for family in "tiny", "other":
        import_logs(save_state(tmp_path / family), out, family=family)
    assert open_results(out, family="tiny", step=[0, "last"])["step"].values.tolist() == [0, 10]
    assert open_results(out, family="other", step="last")["step"].values.tolist() == [20]
