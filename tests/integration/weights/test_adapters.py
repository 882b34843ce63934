"""PEFT adapters, saved apart from their base model."""

import peft
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate

from support import tiny
from support.damage import edit_weights

IDS = torch.tensor([[5, 600, 7, 80]])


@pytest.fixture
def adapted(tmp_path):
    """A model with an adapter. The base is saved as `base`, and the adapter as a checkpoint of `run`."""
    base = tiny.save(tmp_path / "base", tiny.model())
    config = peft.LoraConfig(target_modules=["dense"], init_lora_weights=False)
    adapted = peft.get_peft_model(type(tiny.model()).from_pretrained(base), config)
    adapted.save_pretrained(tmp_path / "run" / "checkpoint-4")
    return adapted


@pytest.fixture
def grid(adapted, tmp_path):
    return LocalCheckpoints(tmp_path / "run")


def test_an_adapter_is_applied_to_its_base(grid, adapted):
    torch.testing.assert_close(grid[0].model(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)


def test_a_changed_base_is_scored_afresh(grid, tmp_path):
    first = evaluate(grid, "agreement", tmp_path / "out", limit=2)
    tiny.save(tmp_path / "base", tiny.model(seed=1))
    assert evaluate(grid, "agreement", tmp_path / "out", limit=2)["margin"] != first["margin"]


def test_an_adapter_that_lacks_a_weight_is_refused(grid, tmp_path):
    folder = tmp_path / "run" / "checkpoint-4"
    (folder / "adapter_model.safetensors").rename(folder / "model.safetensors")
    edit_weights(folder, lambda weights: weights.popitem())
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    with pytest.raises(RuntimeError, match=r"missing weights.*lora_"):
        grid[0].model  # noqa: B018
