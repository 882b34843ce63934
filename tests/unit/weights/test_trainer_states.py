"""Lightning's files and torch's DCP folders, read with no conversion."""

import argparse
import os
import pickle

import pytest
import torch
from torch.distributed import checkpoint as dcp

from stepgrid import LocalCheckpoints, StepgridWarning, audit, evaluate
from stepgrid.measures import TokenLoss

from support import tiny

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
IDS = torch.arange(40, 52)[None]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Hyperparameters(dict):
    pass


def save_lightning(path, model, step, prefixes=("net._orig_mod.",), **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    weights = {prefix + name: value for prefix in prefixes for name, value in model.state_dict().items()}
    options = Hyperparameters(options=argparse.Namespace(lr=0.1), folder=path.parent)
    torch.save({"state_dict": weights, "global_step": step, "hyper_parameters": options, **more}, path)


def save_dcp(folder, model, **more):
    moments = {name: {"exp_avg": weight + 1} for name, weight in model.named_parameters()}
    dcp.save({"model": model.state_dict(), "optim": moments, **more}, checkpoint_id=folder, no_dist=True)


def has_logits_of(checkpoint, model):
    return torch.equal(checkpoint.model(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2", "bert"])
def test_a_lightning_run_gives_its_models_own_logits(tmp_path, kind):
    model = tiny.model(kind, 3)
    for name in "epoch=0-step=30", "last":
        save_lightning(tmp_path / "checkpoints" / f"{name}.ckpt", model, 30)
    [checkpoint] = LocalCheckpoints(tmp_path, config=model.config)
    assert checkpoint.step == 30
    assert has_logits_of(checkpoint, model)


@pytest.mark.parametrize("inside", ["", "model_and_optim", "pytorch_model_fsdp_0"])
def test_a_dcp_run_takes_its_config_and_tokenizer_from_its_folder(tmp_path, run, inside):
    for checkpoint in run[:2]:
        save_dcp(tmp_path / f"step{checkpoint.step}" / inside, checkpoint.model)
    run[0].model.config.save_pretrained(tmp_path)
    run[0].tokenizer.save_pretrained(tmp_path)
    grid = LocalCheckpoints(tmp_path)
    found, expected = (evaluate(own, "agreement", limit=2) for own in (grid, run[:2]))
    assert found["gold_prob"].values.tolist() == expected["gold_prob"].values.tolist()
    assert audit(grid).empty


def test_the_config_may_be_a_hub_repo_which_also_gives_the_tokenizer(tmp_path, hub, published):
    published()
    save_dcp(tmp_path / "step-1", model := tiny.model(seed=8))
    [checkpoint] = LocalCheckpoints(tmp_path / "step-1", config="lab/tiny@step2")
    assert has_logits_of(checkpoint, model)
    assert len(checkpoint.tokenizer) == len(tiny.tokenizer())


def test_another_config_is_another_model(tmp_path, val, out):
    save_dcp(tmp_path / "step-1", tiny.model("llama"))
    losses = [
        evaluate(
            LocalCheckpoints(tmp_path / "step-1", config=config), TokenLoss(val, sequence_length=16), out
        )
        for config in (tiny.model("llama").config, tiny.model("llama", hidden_act="relu").config)
    ]
    assert losses[0]["loss"].item() != losses[1]["loss"].item()


def test_code_beside_the_weights_is_not_run(tmp_path):
    model, trap = tiny.model(), Touch(tmp_path / "touched")
    save_lightning(tmp_path / "a.ckpt", model, 1, callbacks=[trap])
    save_dcp(tmp_path / "step-2", model, loader=trap)
    for name in "a.ckpt", "step-2":
        assert has_logits_of(LocalCheckpoints(tmp_path / name, config=model.config)[0], model)
    assert not trap.path.exists()


def test_metadata_that_holds_code_is_refused(tmp_path, refused):
    save_dcp(tmp_path / "step-2", model := tiny.model())
    (tmp_path / "step-2" / ".metadata").write_bytes(pickle.dumps(Touch(tmp_path / "touched")))
    with refused(r"would run code \(\w+.mkdir\)"):
        _ = LocalCheckpoints(tmp_path, config=model.config)[0].model
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("config", "prefixes", "message"),
    [
        (tiny.model(num_hidden_layers=1).config, ["m."], "no place for"),
        (tiny.model(num_hidden_layers=3).config, ["m."], "missing weights"),
        (tiny.model(intermediate_size=8).config, ["m."], "wrong shape"),
        (tiny.model("llama").config, ["m."], "Check the config.*load function"),
        (tiny.model().config, ["student.", "teacher."], "several models"),
        ({"dim": 32}, ["m."], "no model_type"),
        (None, ["m."], "does not say which model"),
    ],
)
def test_weights_that_do_not_fit_the_config_give_no_model(tmp_path, refused, config, prefixes, message):
    save_lightning(tmp_path / "a.ckpt", tiny.model(), 1, prefixes)
    with refused(message, Exception):
        _ = LocalCheckpoints(tmp_path, config=config)[0].model


@pytest.mark.parametrize(("keep", "message"), [(None, "lacks __0_0.distcp"), (999, "cut short")])
def test_a_damaged_shard_is_named(tmp_path, refused, keep, message):
    save_dcp(tmp_path / "step-2", model := tiny.model())
    shard = tmp_path / "step-2" / "__0_0.distcp"
    os.truncate(shard, keep) if keep else shard.unlink()
    with refused(message, RuntimeError):
        _ = LocalCheckpoints(tmp_path, config=model.config)[0].model


def test_a_folder_with_no_metadata_yet_is_left_for_the_next_run(tmp_path):
    for step in 1, 2:
        save_dcp(tmp_path / f"step-{step}", model := tiny.model())
    (tmp_path / "step-2" / ".metadata").unlink()
    with pytest.warns(StepgridWarning, match="left for the next sweep"):
        assert LocalCheckpoints(tmp_path, config=model.config).steps == [1]
