"""Runs on disk, as trainers leave them."""

import os
import re

import peft
import pytest
import torch

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate

from support import tiny
from test_loading import Payload, edit_weights

IDS = torch.tensor([[5, 600, 7, 80]])


def labels(grid):
    return [(c.family, c.size, c.seed, c.step) for c in grid]


def test_a_trainers_folder_with_the_tokenizer_in_the_parent(tmp_path):
    folder = tiny.save(tmp_path / "my run [1]", tiny.model(seed=99))  # the final model
    for name in "checkpoint-1000", "step-20", "global_step3":
        tiny.model(seed=len(name)).save_pretrained(folder / name)
        (folder / name / "trainer_state.json").write_text('{"num_input_tokens_seen": 64}')
        (folder / name / "optimizer.pt").write_bytes(b"")
    grid = LocalCheckpoints(folder)
    assert labels(grid) == [("my run [1]", "unknown", 0, step) for step in (3, 20, 1000)]
    dataset = evaluate(grid, "agreement", limit=2)
    assert (dataset["status"] == "done").all()
    assert (dataset["flops"] == 6 * 64 * dataset["params"]).all()
    assert labels(LocalCheckpoints(folder, family="f", size="1m", seed=4, step=20)) == [("f", "1m", 4, 20)]
    assert labels(LocalCheckpoints(folder / "step-20")) == [("my run [1]", "unknown", 0, 20)]


def test_templates_select_where_they_have_a_placeholder(tmp_path, refused):
    for name in "s/seed1", "s/seed12", "l/seed1":
        tiny.run(tmp_path / "runs" / name, [9, 10])
    template = tmp_path / "runs/{size}/seed{seed}"
    grid = LocalCheckpoints(template / "checkpoint-{step}")
    assert (len(grid), grid) == (6, LocalCheckpoints(template))
    assert labels(LocalCheckpoints(template, size="s", seed=12, step="10..")) == [("runs", "s", 12, 10)]
    with refused("Choose from 1, 12"):
        LocalCheckpoints(template, seed=2)
    with refused("Nothing matches", FileNotFoundError):
        LocalCheckpoints(tmp_path / "runs/epoch{step}")
    with refused("holds no checkpoints.*l, s", FileNotFoundError):
        LocalCheckpoints(tmp_path / "runs")


def test_what_is_left_out_is_named(tmp_path):
    tiny.save(tiny.run(tmp_path / "seed0", [1]) / "checkpoint-2-best", tiny.model())
    (tmp_path / "seed1" / "logs").mkdir(parents=True)
    with pytest.warns(StepgridWarning) as caught:
        assert len(LocalCheckpoints(tmp_path / "seed{seed}")) == 1
    assert "checkpoint-2-best" in str(caught[0].message)
    assert "seed1 holds no checkpoints yet" in str(caught[1].message)


def test_two_folders_that_claim_one_step_are_named(tmp_path, refused):
    tiny.save(tiny.run(tmp_path, [5]) / "step-5", tiny.model())
    with refused("Both .*checkpoint-5 and .*step-5"):
        LocalCheckpoints(tmp_path)


@pytest.mark.parametrize("lacking", ["weights", "half the weights", "the trainer's state", "a shard"])
def test_a_checkpoint_being_written_is_left_for_the_next_run(tmp_path, lacking):
    last = tiny.run(tmp_path, [1, 2]) / "checkpoint-2"
    weights = last / "model.safetensors"
    if lacking == "the trainer's state":
        (tmp_path / "checkpoint-1" / "trainer_state.json").write_text("{}")
    elif lacking == "half the weights":
        weights.write_bytes(weights.read_bytes()[:50_000])
    else:
        weights.unlink()
    if lacking == "a shard":
        tiny.model().save_pretrained(last, max_shard_size="50KB")
        max(last.glob("model-*")).unlink()
    with pytest.warns(StepgridWarning, match="left for the next run"):
        assert LocalCheckpoints(tmp_path).steps == [1]
    for path in last, *last.iterdir():
        os.utime(path, (0, 0))
    assert LocalCheckpoints(tmp_path).steps == [1, 2]  # abandoned, so its cells will say what is wrong


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("checkpoints/epoch=0-step=10.ckpt", "load_from_checkpoint"),
        ("iter_0001000/mp_rank_00/model_optim_rng.pt", "conversion script"),
        ("step-10/__0_0.distcp", "dcp_to_torch_save"),
        ("checkpoint_10.mdl", r"torch.save\(cstorch.load"),
    ],
)
def test_unsupported_layouts_say_how_to_convert(tmp_path, refused, name, advice):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    with refused(advice):
        LocalCheckpoints(tmp_path)


def test_peft_adapters(tmp_path, loads):
    base = tiny.save(tmp_path / "base", tiny.model())
    config = peft.LoraConfig(target_modules=["dense"], init_lora_weights=False)
    adapted = peft.get_peft_model(type(tiny.model()).from_pretrained(base), config)
    adapted.save_pretrained(folder := tmp_path / "run" / "checkpoint-4")
    grid = LocalCheckpoints(tmp_path / "run")
    torch.testing.assert_close(grid[0].model(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)
    first = evaluate(grid, "agreement", tmp_path / "out", limit=2)
    tiny.save(base, tiny.model(seed=1))
    assert evaluate(grid, "agreement", tmp_path / "out", limit=2)["margin"] != first["margin"]

    (folder / "adapter_model.safetensors").rename(folder / "model.safetensors")
    edit_weights(folder, lambda weights: weights.popitem())
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    with pytest.raises(RuntimeError, match=r"missing weights.*lora_"):
        grid[0].model  # noqa: B018


def as_dictionary(model, style, bias, step):
    """A GPT-2 under the names and shapes of nanoGPT or gigaGPT."""
    state = {}
    for name, tensor in model.state_dict().items():
        tensor = tensor.T.contiguous() if re.search(r"c_\w+\.weight", name) else tensor
        if not bias and name.endswith("bias") and (style == "nanoGPT" or "ln_" not in name):
            continue
        if style == "nanoGPT":
            state[f"_orig_mod.{name}"] = tensor
            continue
        name = name.removeprefix("transformer.").replace("h.", "decoder.", name.startswith("transformer.h."))
        for theirs, ours in (
            ("attn.proj_output", "attn.c_proj"),
            ("ffn.fc", "mlp.c_fc"),
            ("ffn.proj", "mlp.c_proj"),
        ):
            name = name.replace(ours, theirs)
        if "c_attn" in name:
            state |= {
                name.replace("c_attn", f"proj_{p}"): t for p, t in zip("qkv", tensor.chunk(3), strict=True)
            }
        else:
            state[name] = tensor
    shared = {"vocab_size": tiny.VOCABULARY, "bias": bias, "dropout": 0.5}
    if style == "nanoGPT":
        sizes = {"n_layer": 2, "n_head": 4, "n_embd": 32, "block_size": 128}
        return {"model": state, "model_args": shared | sizes, "iter_num": step}
    sizes = {"depth": 2, "heads": 4, "width": 32, "max_position_embeddings": 128}
    return {"model": state, "model_config": shared | sizes, "global_step": step}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("style", "name"), [("nanoGPT", "ckpt.pt"), ("gigaGPT", "checkpoint_1.mdl")])
def test_gpt_dictionaries(tmp_path, style, name, bias):
    model = tiny.model("gpt2", activation_function="gelu")
    for key, weight in model.named_parameters():
        if not bias and key.endswith("bias") and (style == "nanoGPT" or "ln_" not in key):
            weight.data.zero_()
    (folder := tmp_path / "run").mkdir()
    torch.save(as_dictionary(model, style, bias, 750), folder / name)
    expected = evaluate(LocalCheckpoints(tiny.save(tmp_path / "hf", model)), "agreement", limit=2)
    grid = LocalCheckpoints(folder, tokenizer=tmp_path / "hf")
    assert labels(grid) == [("run", "unknown", 0, 750)]
    torch.testing.assert_close(grid[0].model(IDS).logits, model(IDS).logits)
    assert evaluate(grid, "agreement", limit=2)["margin"].item() == pytest.approx(expected["margin"].item())
    with pytest.raises(RuntimeError, match="Name one with tokenizer="):
        evaluate(LocalCheckpoints(folder), "agreement", limit=2)


def test_bad_dictionaries(tmp_path, refused):
    saved = as_dictionary(tiny.model("gpt2"), "gigaGPT", True, 1)
    for change, message in [
        ({"extra.weight": torch.ones(1)}, "unknown weights"),
        ({"wpe.weight": torch.ones(1)}, "wrong shape"),
    ]:
        torch.save(saved | {"model": saved["model"] | change}, tmp_path / "ckpt.pt")
        with refused(message, RuntimeError):
            LocalCheckpoints(tmp_path)[0].model  # noqa: B018
    for content, message in [
        (saved | {"x": Payload(tmp_path / "ran")}, "would run code"),
        ({"state": 1}, "save_pretrained"),
    ]:
        torch.save(content, tmp_path / "ckpt.pt")
        with refused(message):
            LocalCheckpoints(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_gigagpts_defaults_and_exact_gelu(tmp_path):
    from stepgrid.weights._gpt_files import config_of

    torch.save({"model": {}, "model_config": {"depth": 10}}, tmp_path / "a.mdl")
    with torch.device("meta"):
        model = type(tiny.model("gpt2"))(config_of(tmp_path / "a.mdl"))
    assert model.num_parameters() == 111_050_496
    assert model.transformer.h[0].mlp.act(torch.ones(1)).item() == pytest.approx(0.841345, abs=1e-6)
