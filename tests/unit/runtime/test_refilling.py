"""A model that is filled with the next checkpoint's weights, against one that is loaded afresh."""

import json

import pytest
import safetensors.torch
import torch
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import Measure
from stepgrid.weights import _loading

from support import tiny
from support.tasks import sweep


@pytest.fixture
def loaded_afresh(monkeypatch):
    steps, load_model = [], _loading.load_model
    monkeypatch.setattr(
        _loading, "load_model", lambda own, *rest: steps.append(own.location.step) or load_model(own, *rest)
    )
    return steps


def rewrite(folder, change):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(change(tensors), folder / "model.safetensors", {"format": "pt"})


def assert_as_if_alone(folder, together, **options):
    alone = [sweep([checkpoint], **options) for checkpoint in LocalCheckpoints(folder)]
    xr.testing.assert_equal(
        together["margin"].variable, xr.concat([own["margin"] for own in alone], "step").variable
    )


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2", "llama", "opt"])
@pytest.mark.parametrize("form", ["safetensors", "half", "bin", "shards"])
def test_a_filled_model_gives_the_very_same_numbers(tmp_path, loaded_afresh, kind, form):
    for step in 1, 2, 3:
        folder = tiny.save(tmp_path / f"checkpoint-{step}", model := tiny.model(kind, step))
        if form == "half":
            rewrite(folder, lambda tensors: {name: tensor.half() for name, tensor in tensors.items()})
        elif form == "bin":
            torch.save(
                safetensors.torch.load((folder / "model.safetensors").read_bytes()),
                folder / "pytorch_model.bin",
            )
        elif form == "shards":
            (folder / "model.safetensors").unlink()
            model.save_pretrained(folder, max_shard_size="50KB")
        if form == "bin":
            (folder / "model.safetensors").unlink()
    together = sweep(LocalCheckpoints(tmp_path))
    assert len(loaded_afresh) == 1
    assert_as_if_alone(tmp_path, together)


def test_a_filled_model_has_the_dtype_that_was_asked_for(run, loaded_afresh):
    together = sweep(run, dtype="bfloat16")
    assert len(loaded_afresh) == 1
    assert_as_if_alone(run._specs[0].source.parent, together, dtype="bfloat16")


def test_a_checkpoint_with_another_config_is_loaded_afresh(tmp_path):
    path = tiny.run(tmp_path) / "checkpoint-10" / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hidden_act": "relu"}))
    assert_as_if_alone(tmp_path, sweep(LocalCheckpoints(tmp_path)))


NORM = "gpt_neox.final_layer_norm.weight"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda tensors: {name: tensor for name, tensor in tensors.items() if name != NORM},
            "missing weights",
        ),
        (lambda tensors: tensors | {NORM: tensors[NORM][:1]}, "wrong shape"),
        (lambda tensors: tensors | {"gpt_neox.layers.9.weight": torch.ones(1)}, "no place for"),
        (lambda tensors: tensors | {NORM: tensors[NORM] * torch.nan}, "NaN"),
    ],
    ids=["missing", "misshapen", "surplus", "diverged"],
)
def test_a_later_checkpoint_that_is_broken_is_refused_as_the_first_would_be(tmp_path, change, reason):
    rewrite(tiny.run(tmp_path) / "checkpoint-10", change)
    with pytest.warns(StepgridWarning, match=f"(?s)1 of 3 cells failed.*{reason}"):
        sweep(LocalCheckpoints(tmp_path))


def test_a_model_that_a_measure_has_seen_keeps_its_weights(run):
    class Drift(Measure):
        def run(self, checkpoint):
            checkpoint.score(["the cat"])
            first, own = checkpoint.per_tokenizer("first", lambda: checkpoint.model), checkpoint.model
            return (first.get_input_embeddings().weight - own.get_input_embeddings().weight).norm().item()

    assert (evaluate(run, Drift(), progress=False)["value"] > 0).sum() == 2
