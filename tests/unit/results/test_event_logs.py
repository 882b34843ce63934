"""The event files of Lightning, torchtitan, litgpt and Megatron."""

from itertools import count

import pytest

from stepgrid import StepgridWarning, import_logs, open_results
from stepgrid.results._event_files import write_scalars

TIMES = count(1_700_000_000)


def log(folder, curves):
    folder.mkdir(parents=True, exist_ok=True)
    write_scalars(folder, curves)
    next(folder.glob("*.stepgrid")).replace(folder / f"events.out.tfevents.{next(TIMES)}.host")


@pytest.fixture
def imported(tmp_path, out):
    def curves():
        import_logs(tmp_path / "run", out)
        dataset = open_results(out).squeeze(["family", "size", "seed", "task"])
        return {name: dataset[name].to_series().dropna().to_dict() for name in dataset if "loss" in name}

    return curves


@pytest.mark.parametrize("tag", ["test_loss", "val_loss", "train_loss"])
def test_a_job_that_only_evaluates_replaces_nothing_and_has_no_step(tmp_path, imported, tag):
    curves = {"train_loss": {49: 4, 99: 3}, "val_loss": {59: 3.5}}
    log(tmp_path / "run/version_0", curves | {"epoch": {49: 0, 59: 0, 99: 1}, "hp_metric": {0: -1}})
    log(tmp_path / "run/version_1", {tag: {0: 2.5}, "epoch": {0: 0}, "hp_metric": {0: -1}})
    with pytest.warns(StepgridWarning, match=f"{tag} at step 0"):
        assert imported() == curves


def test_an_evaluation_before_training_and_one_at_a_stated_step_are_kept(tmp_path, imported):
    for curves in {"val_loss": {0: 9}}, {"loss": {1: 8, 2: 7}, "val_loss": {2: 7.5}}, {"test_loss": {2: 6}}:
        log(tmp_path / "run", curves)
    assert imported() == {"loss": {1: 8, 2: 7}, "val_loss": {0: 9, 2: 7.5}, "test_loss": {2: 6}}


@pytest.mark.parametrize("rank", ["", "rank_0"])
def test_torchtitans_starts_are_one_curve(tmp_path, imported, rank):
    log(tmp_path / "run/tb/20250101-1200" / rank, {"loss": {1: 9, 2: 8, 3: 7, 4: 6}})
    log(tmp_path / "run/tb/20250102-0900" / rank, {"loss": {3: 7.5}})
    assert imported() == {"loss": {1: 9, 2: 8, 3: 7.5}}


def test_litgpts_micro_batches_are_not_steps(tmp_path, imported):
    events = {step: 128 * step - 1 for step in (10, 20)}
    curves = {"loss": {events[10]: 5, events[20]: 4}, "step": {event: step for step, event in events.items()}}
    curves["iter"] = {event: event + 1 for event in events.values()}
    log(tmp_path / "run", curves | {"val_loss": {128 * 15 - 1: 4.5, 128 * 25: 3}})
    assert imported() == {"loss": {10: 5, 20: 4}, "val_loss": {15: 4.5, 25: 3}}


def test_megatrons_samples_are_not_steps(tmp_path, imported):
    for steps in [1, 2, 3], [3, 4]:
        log(
            tmp_path / "run",
            {"lm loss": {n: n for n in steps}, "lm loss vs samples": {512 * n: n for n in steps}},
        )
    assert imported() == {"lm loss": {1: 1, 2: 2, 3: 3, 4: 4}}


def test_lightnings_batches_of_evaluation_are_not_steps(tmp_path, imported):
    log(tmp_path / "run", {"val_loss_epoch": {99: 2}, "val_loss_step": {0: 1, 1: 3}})
    with pytest.warns(StepgridWarning, match="not logged by training step: val_loss_step"):
        assert imported() == {"val_loss_epoch": {99: 2}}


def test_tags_that_only_look_like_other_counts_change_nothing(tmp_path, imported):
    curves = {"loss": {1: 4, 2: 3, 3: 2, 4: 1}, "val/loss_per_step": {4: 2}}
    log(tmp_path / "run", curves | {"step": {1: 0, 2: 1, 3: 0, 4: 1}})
    assert imported() == {"loss": curves["loss"], "val_loss_per_step": {4: 2}}


def test_a_resumed_run_need_not_log_every_tag(tmp_path, imported):
    log(tmp_path / "run", {"loss": {2: 8, 4: 7}, "lr": dict.fromkeys(range(5), 1)})
    log(tmp_path / "run", {"loss": {4: 6, 6: 5}})
    assert imported() == {"loss": {2: 8, 4: 6, 6: 5}}


def test_evaluations_may_come_in_any_order(tmp_path, imported):
    for step in 100, 300, 200, 100:
        log(tmp_path / "run", {"val_loss": {step: step}})
    assert imported() == {"val_loss": {100: 100, 200: 200, 300: 300}}
