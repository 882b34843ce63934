"""The forms in which a model may be saved."""

import pytest
import torch
import transformers

from stepgrid import LocalCheckpoints, evaluate, weights

from support import tiny
from support.damage import as_pickle, edit_config


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """One half-precision model as safetensors, as a pickle and in shards."""
    tmp_path = tmp_path_factory.mktemp("formats")
    model = tiny.model("gpt2").half()  # with a tied head
    tiny.save(tmp_path / "checkpoint-0", model)
    as_pickle(tiny.save(tmp_path / "checkpoint-1", model), model.state_dict())
    model.save_pretrained(tmp_path / "checkpoint-2", max_shard_size="20KB")
    tiny.tokenizer().save_pretrained(tmp_path / "checkpoint-2")
    return LocalCheckpoints(tmp_path)


def test_every_format_loads_as_float32(grid):
    assert {checkpoint.model.dtype for checkpoint in grid} == {torch.float32}


def test_every_format_gives_the_same_scores(grid):
    assert len(set(evaluate(grid, "agreement", limit=4)["margin"].values.ravel())) == 1


def test_berts_pooler_and_next_sentence_head_are_no_fault(tmp_path):
    tiny.save(tmp_path / "bert", transformers.BertForPreTraining(tiny.model("bert").config))
    assert (
        evaluate(LocalCheckpoints(tmp_path / "bert"), "agreement", limit=2)["method"].item()
        == "masked-original"
    )


def test_remote_code_runs_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tiny.save(tmp_path / "own", tiny.model("llama"))
    expected = evaluate(LocalCheckpoints(folder), "agreement", limit=2)["margin"].item()
    (folder / "own.py").write_text(
        "import transformers as t\n"
        "class Config(t.LlamaConfig):\n    model_type = 'trusted'\n"
        "class Model(t.LlamaForCausalLM):\n    config_class = Config\n"
    )
    edit_config(
        folder,
        model_type="trusted",
        auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    )
    grid = LocalCheckpoints(folder, trust_remote_code=True)
    assert evaluate(grid, "agreement", limit=2)["margin"].item() == pytest.approx(expected)


def test_gigagpts_defaults_give_its_size_and_exact_gelu(tmp_path):
    torch.save({"model": {}, "model_config": {"depth": 10}}, tmp_path / "a.mdl")
    config = weights.peek_config(weights.Location(source=tmp_path / "a.mdl"))
    with torch.device("meta"):
        model = type(tiny.model("gpt2"))(config)
    assert model.num_parameters() == 111_050_496
    assert model.transformer.h[0].mlp.act(torch.ones(1)).item() == pytest.approx(0.841345, abs=1e-6)


def test_a_length_of_minus_one_is_no_limit_under_any_name():
    assert weights.stated_max_length(transformers.PreTrainedConfig(max_seq_len=-1)) is None
    assert weights.stated_max_length(transformers.PreTrainedConfig(max_seq_len=-1, block_size=64)) == 64
