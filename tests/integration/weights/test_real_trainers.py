"""Real runs that were stopped and resumed give the steps and losses that their trainers logged."""

import shutil

import lightning
import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, import_logs, open_results, watch
from stepgrid.measures import TokenLoss

from support import tiny

ROWS = torch.randint(300, (32, 13), generator=torch.Generator().manual_seed(0))
HELD_OUT = torch.arange(400, 413)  # Training makes these ever less likely.


@pytest.fixture
def held_out(tmp_path):
    HELD_OUT.numpy().astype("uint16").tofile(tmp_path / "val.bin")
    return TokenLoss(tmp_path / "val.bin", sequence_length=12)


def loss_of(model, rows):
    return model(rows, labels=rows).loss


def curve(dataset, metric="loss"):
    values = dataset[metric].squeeze(["family", "size", "seed", "task"]).dropna("step")
    return pytest.approx(values.to_series().to_dict(), abs=1e-5)


class StopAt(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def trainer_of(folder, *callbacks, **options):
    every = {"save_steps": 4, "eval_steps": 4, "eval_strategy": "steps", "logging_steps": 2}
    arguments = transformers.TrainingArguments(
        folder, max_steps=12, learning_rate=0.01, disable_tqdm=True, use_cpu=True, **every, **options
    )
    return transformers.Trainer(
        tiny.model("llama", lively=False),
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in ROWS],
        eval_dataset=[{"input_ids": HELD_OUT, "labels": HELD_OUT}],
        data_collator=transformers.default_data_collator,
        callbacks=list(callbacks),
    )


def logged(trainer, name):
    return {row["step"]: row[name] for row in trainer.state.log_history if name in row}


def test_the_trainers_run(tmp_path, out, held_out):
    run = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        trainer_of(run, StopAt(7), report_to="tensorboard").train()
    trainer = trainer_of(run, report_to="tensorboard")
    trainer.train(resume_from_checkpoint=True)

    assert logged(trainer, "eval_loss") == curve(evaluate(LocalCheckpoints(run), held_out))
    for source in run, run / "runs":
        import_logs(source, out / source.name)
        for name in "loss", "eval_loss":
            assert logged(trainer, name) == curve(open_results(out / source.name), name)


@pytest.mark.parametrize("loads_best", [True, False])
def test_a_finished_runs_own_weights_have_the_step_that_they_are_of(tmp_path, held_out, refused, loads_best):
    run = tmp_path / "run"
    options = {"metric_for_best_model": "loss", "include_num_input_tokens_seen": "all"}
    trainer = trainer_of(run, load_best_model_at_end=loads_best, **options)
    trainer.train(), trainer.save_model(), trainer.save_state()
    assert LocalCheckpoints(run / "checkpoint-12").steps == [12]
    for folder in run.glob("checkpoint-*"):
        shutil.rmtree(folder)

    step, dataset = 4 if loads_best else 12, evaluate(LocalCheckpoints(run), held_out)
    assert {step: logged(trainer, "eval_loss")[step]} == curve(dataset)
    assert dataset["tokens"].item() == step * 8 * 13

    (run / "training_args.bin").unlink()
    with refused("best step or of the last.*step="):
        LocalCheckpoints(run)
    assert LocalCheckpoints(run, step=step).steps == [step]


def accelerate_run(folder, steps, *, optimizer=torch.optim.AdamW, saves=0):
    """Returns the held-out loss at each save. Two batches make a step."""
    project = ProjectConfiguration(str(folder), automatic_checkpoint_naming=True)
    accelerator = Accelerator(cpu=True, project_config=project, gradient_accumulation_steps=2)
    model = tiny.model(lively=False)
    model, optimizer = accelerator.prepare(model, optimizer(model.parameters(), 0.01))
    model.config.save_pretrained(folder)
    if saves:
        accelerator.load_state(str(folder / f"checkpoints/checkpoint_{saves - 1}"))
        project.iteration = saves
    losses = {}
    for step in steps:
        for rows in ROWS[:8].chunk(2):
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, rows))
                optimizer.step(), optimizer.zero_grad()
        if step % 3 == 0:
            accelerator.save_state()
            losses[step] = loss_of(model, HELD_OUT[None]).item()
    return losses


def test_accelerates_run(tmp_path, out, held_out):
    run = tmp_path / "run"
    losses = accelerate_run(run, range(1, 8)) | accelerate_run(run, range(7, 13), saves=2)
    assert list(losses) == [3, 6, 9, 12]
    assert losses == curve(evaluate(LocalCheckpoints(run), held_out))
    assert {9: losses[9]} == curve(watch(run, held_out, out, step=9, until_idle=0.1))


def test_accelerates_saves_are_no_steps_where_no_optimizer_counted_any(tmp_path, refused):
    accelerate_run(tmp_path, range(1, 7), optimizer=torch.optim.SGD)
    for place in tmp_path, tmp_path / "checkpoints/checkpoint_1":
        with refused("accelerate's names count saves"):
            LocalCheckpoints(place)
    assert LocalCheckpoints(tmp_path / "checkpoints/checkpoint_1", step=6).steps == [6]


class Module(lightning.LightningModule):
    class Settings:
        rate = 0.01

    def __init__(self, settings, stop_at=None):
        super().__init__()
        self.save_hyperparameters("settings", logger=False)
        self.policy, self.frozen = tiny.model(lively=False), tiny.model(seed=1).requires_grad_(False)
        self.stop_at, self.losses, self.held_out_losses = stop_at, {}, {}

    def training_step(self, rows):
        if self.global_step == self.stop_at:
            raise TimeoutError
        self.log("train_loss", loss := loss_of(self.policy, rows))
        self.losses[self.global_step] = loss.item()
        return loss

    def on_save_checkpoint(self, checkpoint):
        self.held_out_losses[self.global_step] = loss_of(self.policy, HELD_OUT[None]).item()

    def test_step(self, rows):
        self.log("test_loss", loss_of(self.policy, rows))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.policy.parameters(), self.hparams.settings.rate)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightnings_run(tmp_path, out, held_out, refused):
    def new_trainer():
        saving = ModelCheckpoint(tmp_path / "checkpoints", save_top_k=-1, save_last=True)
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        logger = TensorBoardLogger(tmp_path)
        return lightning.Trainer(max_epochs=4, log_every_n_steps=1, callbacks=saving, logger=logger, **quiet)

    data = torch.utils.data.DataLoader(ROWS, batch_size=8)
    first, second = Module(Module.Settings(), stop_at=10), Module(Module.Settings())
    with pytest.raises(TimeoutError):
        new_trainer().fit(first, data)
    new_trainer().fit(
        second, data, ckpt_path=tmp_path / "checkpoints/epoch=0-step=4.ckpt", weights_only=False
    )
    new_trainer().test(second, data, verbose=False)

    with refused("several models, under 'policy', 'frozen'.*model_key='policy'"):
        LocalCheckpoints(tmp_path, config=second.policy.config)
    grid = LocalCheckpoints(tmp_path, config=second.policy.config, model_key="policy")
    assert grid.steps == [4, 8, 12, 16]
    assert first.held_out_losses | second.held_out_losses == curve(evaluate(grid, held_out))

    with pytest.warns(StepgridWarning, match="test_loss at step 0"):
        import_logs(tmp_path, out)
    assert first.losses | second.losses == curve(open_results(out), "train_loss")
    assert np.array_equal(open_results(out)["step"], range(16))
