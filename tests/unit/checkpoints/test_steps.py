"""A step is read or stated, and is 0 by default only for a model that is no part of a run."""

import json

import pytest
import torch

from stepgrid import LocalCheckpoints

from support import tiny


def load(path):
    return torch.nn.Embedding(4, 4)


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save({"weight": torch.ones(1)}, folder / name)


@pytest.mark.parametrize(
    ("names", "template"),
    [
        (["weights_100.pt", "weights_200.pt"], "weights_{step}.pt"),
        (["it100/model.pt", "it200/model.pt", "log.txt"], "it{step}"),
    ],
)
def test_a_folder_of_numbered_checkpoints_is_not_one_at_step_0(tmp_path, refused, names, template):
    make(tmp_path, *names)
    with refused(f"several checkpoints.*{template}"):
        LocalCheckpoints(tmp_path, load=load)
    assert LocalCheckpoints(tmp_path / template, load=load).steps == [100, 200]


def test_one_of_several_files_needs_a_step(tmp_path, refused):
    make(tmp_path, "weights_100.pt")
    assert LocalCheckpoints(tmp_path / "weights_100.pt", load=load).steps == [0]
    make(tmp_path, "weights_200.pt")
    with refused("one of weights_100.pt, weights_200.pt.*step="):
        LocalCheckpoints(tmp_path / "weights_100.pt", load=load)
    assert LocalCheckpoints(tmp_path / "weights_100.pt", load=load, step=100).steps == [100]


def test_the_shards_of_one_model_are_one_checkpoint(tmp_path):
    make(tmp_path, "consolidated.00.pth", "consolidated.01.pth")
    assert LocalCheckpoints(tmp_path, load=load).steps == [0]


def test_a_model_with_no_step_is_not_placed_among_runs_that_have_them(tmp_path, refused):
    tiny.run(tmp_path / "seed0", [10])
    tiny.save(tmp_path / "seed1", tiny.model())
    with refused("step of .*seed1 is not known"):
        LocalCheckpoints(tmp_path / "seed{seed}")


def test_a_name_that_its_trainer_contradicts_is_refused(tmp_path, refused):
    tiny.run(tmp_path, [1500])
    (tmp_path / "checkpoint-1500/trainer_state.json").write_text(json.dumps({"global_step": 500}))
    with refused("named as step 1500.*says step 500.*checkpoint-{step}"):
        LocalCheckpoints(tmp_path)
    assert LocalCheckpoints(tmp_path / "checkpoint-{step}").steps == [1500]


def test_lightnings_record_goes_before_a_name(tmp_path):
    model = tiny.model()
    torch.save({"state_dict": model.state_dict(), "global_step": 300}, tmp_path / "checkpoint-3.ckpt")
    assert LocalCheckpoints(tmp_path, config=model.config).steps == [300]


@pytest.mark.parametrize(("name", "other"), [("final", "checkpoint-10"), ("epoch_3", "epoch_2")])
def test_a_folder_among_a_runs_checkpoints_needs_a_step(tmp_path, refused, name, other):
    tiny.save(tmp_path / name, tiny.model()), (tmp_path / other).mkdir()
    with refused("is one of .*step="):
        LocalCheckpoints(tmp_path / name)


def test_a_name_that_counts_epochs_is_refused(tmp_path, refused):
    torch.save({"epoch": 1, "global_step": torch.tensor(500)}, tmp_path / "checkpoint_1.pt")
    with refused("named as step 1, but records step 500"):
        LocalCheckpoints(tmp_path, load=load)


def test_lightnings_best_and_last_are_copies_where_their_step_has_a_file(tmp_path):
    for name, step in ("epoch=0-step=2", 2), ("best", 2), ("last", 3):
        torch.save({"global_step": step}, tmp_path / f"{name}.ckpt")
    assert LocalCheckpoints(tmp_path, load=load).steps == [2, 3]
