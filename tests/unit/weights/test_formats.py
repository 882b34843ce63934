"""Other trainers' layouts. `tests/trainers` checks the same against the trainers' own code."""

import copy
import json
import math
import pickle
import sys
import types
from collections import OrderedDict
from dataclasses import make_dataclass

import peft
import pytest
import torch
from accelerate import Accelerator
from torch.distributed import checkpoint as dcp
from torch.nn import functional

from stepgrid import HubCheckpoints, LocalCheckpoints, StepgridWarning, audit, evaluate, watch
from stepgrid.measures import TokenLoss

from support import tiny

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
IDS = torch.arange(40, 52)[None]


def assert_logits(checkpoint, expected):
    torch.testing.assert_close(checkpoint.model(IDS).logits, expected, atol=1e-4, rtol=0)


def renamed(model, names):
    weights = {}
    for key, weight in model.state_dict().items():
        for old, new in names.items():
            key = key.replace(old, new)
        weights[key] = weight
    return weights


def save_ckpt(folder, module, step=10):
    folder.mkdir(exist_ok=True)
    torch.save({"state_dict": module.state_dict(), "global_step": step}, folder / f"step={step}.ckpt")


@pytest.mark.parametrize("targets", [["q_proj"], "all-linear"])
def test_a_frozen_model_is_not_taken_for_the_policy_with_adapters(tmp_path, refused, targets):
    frozen = tiny.model("llama")
    policy = peft.get_peft_model(copy.deepcopy(frozen), peft.LoraConfig(target_modules=targets))
    save_ckpt(tmp_path, torch.nn.ModuleDict({"ref": frozen, "policy": policy}))
    with refused("several models, under 'ref', 'policy'"):
        LocalCheckpoints(tmp_path, config=frozen.config)
    with refused("PEFT's adapters.*load function"):
        _ = LocalCheckpoints(tmp_path, config=frozen.config, model_key="policy")[0].model
    assert_logits(LocalCheckpoints(tmp_path, config=frozen.config, model_key="ref")[0], frozen(IDS).logits)


def test_a_second_model_counts_whatever_its_weights_are_called(tmp_path, refused):
    teacher = tiny.model("llama")
    save_ckpt(tmp_path, torch.nn.ModuleDict({"student": tiny.model("gpt2").transformer, "teacher": teacher}))
    with refused("several models, under 'teacher', 'student'"):
        LocalCheckpoints(tmp_path, config=teacher.config)
    with refused("no model under 'student'.*'teacher'"):
        LocalCheckpoints(tmp_path, config=teacher.config, model_key="student")


def test_each_model_of_a_file_has_results_of_its_own(tmp_path, val, out, stepgrid):
    models = {"model": tiny.model(seed=1), "ema": tiny.model(seed=2)}
    save_ckpt(tmp_path / "run", torch.nn.ModuleDict(models))
    models["ema"].config.save_pretrained(tmp_path / "run")
    grids = [LocalCheckpoints(tmp_path / "run", model_key=name, family=name) for name in models]
    dataset = evaluate(grids[0] + grids[1], TokenLoss(val, sequence_length=16), out)
    assert len(set(dataset["loss"].values.ravel())) == 2
    assert not any(dataset["same_weights_as"].values.ravel())
    assert "1 checkpoint" in stepgrid("list run --model-key ema").out


def test_accelerates_second_model_is_one_of_several(tmp_path, refused):
    accelerator, models = Accelerator(cpu=True), [tiny.model("gpt2", seed) for seed in (1, 2)]
    accelerator.prepare(*models)
    accelerator.save_state(str(tmp_path / "step_5"))
    models[0].config.save_pretrained(tmp_path / "step_5")
    with refused("several models, under 'model', 'model_1'"):
        LocalCheckpoints(tmp_path)
    assert_logits(LocalCheckpoints(tmp_path, model_key="model_1")[0], models[1](IDS).logits)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_folder_of_weights_takes_a_config(tmp_path, kind):
    model = tiny.model(kind)
    model.save_pretrained(tmp_path / "step_5", max_shard_size="100KB")
    for name in "config.json", "generation_config.json":
        (tmp_path / "step_5" / name).unlink()
    assert_logits(LocalCheckpoints(tmp_path, config=model.config)[0], model(IDS).logits)


@pytest.mark.parametrize("place", ["", "checkpoints", "checkpoints/last.ckpt"])
@pytest.mark.parametrize("under", ["state_dict", "model"])
def test_lightnings_shards_have_the_step_that_it_recorded(tmp_path, place, under):
    model, folder = tiny.model(), tmp_path / "checkpoints/last.ckpt"
    dcp.save({under: torch.nn.ModuleDict({"net": model}).state_dict()}, checkpoint_id=folder, no_dist=True)
    torch.save({"global_step": 20}, folder / "meta.pt")
    [checkpoint] = LocalCheckpoints(tmp_path / place, config=model.config)
    assert checkpoint.step == 20
    assert_logits(checkpoint, model(IDS).logits)


def with_other_shard_names(files):
    index = json.loads(files["model.safetensors.index.json"])
    names = {name: name.replace("model-", "model.safetensors-") for name in index["weight_map"].values()}
    index["weight_map"] = {key: names[name] for key, name in index["weight_map"].items()}
    files = {names.get(name, name): content for name, content in files.items()}
    return files | {"model.safetensors.index.json": json.dumps(index).encode(), "model-old.safetensors": b""}


@pytest.mark.parametrize("clean_cache", [False, True])
def test_the_hub_gives_the_shards_that_an_index_names_and_named_templates(tmp_path, hub, clean_cache):
    model, words = tiny.model(), tiny.tokenizer()
    words.chat_template = {"default": "d", "rag": "r"}
    model.save_pretrained(tmp_path / "a", max_shard_size="100KB"), words.save_pretrained(tmp_path / "a")
    files = {str(own.relative_to(tmp_path / "a")): own.read_bytes() for own in tmp_path.glob("a/**/*.*")}
    hub.publish("lab/sharded", "main", with_other_shard_names(files))
    grid = HubCheckpoints("lab/sharded", revision="main", clean_cache=clean_cache)
    assert_logits(grid[0], model(IDS).logits)
    assert grid[0].tokenizer.chat_template == words.chat_template
    assert not hub.downloads("old.safetensors")
    assert audit(grid).empty


def test_a_changed_named_template_is_a_new_version(tmp_path, out, loads):
    words = tiny.tokenizer()
    for template in "one", "other":
        words.chat_template = {"default": "d", "rag": template}
        evaluate(LocalCheckpoints(tiny.run(tmp_path / "run", [1], words=words)), "agreement", out, limit=1)
    assert loads == [1, 1]


def test_masked_hashes_say_nothing(hub, published):
    grid = published()
    hub.masks_hashes = True
    assert (evaluate(grid, "agreement", limit=1)["status"] == "done").all()
    assert audit(grid).empty


def save_zero(folder, model, processes=3):
    def share(weight, rank):
        size = math.ceil(weight.numel() / processes)
        return functional.pad(weight.detach().flatten(), (0, size * processes - weight.numel())).chunk(
            processes
        )[rank]

    folder.mkdir(parents=True)
    weights = dict(model.named_parameters())
    tied = {"lm_head.weight": "transformer.wte.weight"}
    for rank in range(processes):
        shapes = [OrderedDict((name, weight.shape) for name, weight in weights.items())]
        about = {
            "module": {},
            "buffer_names": [],
            "param_shapes": shapes,
            "shared_params": tied,
            "global_steps": 7,
        }
        vector = torch.cat([share(weight, rank) for weight in weights.values()])
        optimizer = {"optimizer_state_dict": {"partition_count": processes, "fp32_flat_groups": [vector]}}
        torch.save(about, folder / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        torch.save(optimizer, folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
    (folder.parent / "latest").write_text(folder.name)


@pytest.mark.parametrize("place", ["global_step7", "last.ckpt/checkpoint", "checkpoint-7/global_step7"])
def test_zeros_shards_are_joined(tmp_path, refused, place):
    save_zero(tmp_path / place, model := tiny.model("gpt2"), processes=11)
    if place.startswith("checkpoint"):
        (tmp_path / "checkpoint-7/trainer_state.json").write_text('{"global_step": 7}')
    with refused("written by DeepSpeed.*config="):
        LocalCheckpoints(tmp_path)
    [checkpoint] = LocalCheckpoints(tmp_path, config=model.config)
    assert checkpoint.step == 7
    assert_logits(checkpoint, model(IDS).logits)


def test_zero_without_one_processs_shards_gives_no_model(tmp_path, refused):
    save_zero(tmp_path / "global_step7", model := tiny.model("gpt2"))
    for file in tmp_path.glob("*/*rank_1_*"):
        file.unlink()
    with refused("2 of DeepSpeed's 3 processes", RuntimeError):
        _ = LocalCheckpoints(tmp_path, config=model.config)[0].model


@pytest.mark.parametrize("name", ["mp_rank_01_model_states.pt", "layer_01-model_00-model_states.pt"])
def test_layers_that_are_cut_among_processes_are_refused(tmp_path, refused, name):
    (tmp_path / "global_step7").mkdir()
    for own in "mp_rank_00_model_states.pt", name:
        torch.save({}, tmp_path / "global_step7" / own)
    with refused("cut among processes"):
        LocalCheckpoints(tmp_path, config=tiny.model().config)


def interleaved(weight, head=8):
    """Rows i and i + head / 2 of each head become neighbours."""
    order = [
        start + i + half
        for start in range(0, len(weight), head)
        for i in range(head // 2)
        for half in (0, head // 2)
    ]
    return weight[order]


def test_torchtitans_llama_with_matrices_apart(tmp_path, refused):
    model = tiny.model("llama")
    names = {
        "model.": "",
        "embed_tokens": "tok_embeddings",
        "lm_head": "output",
        "input_layernorm": "attention_norm",
    }
    names |= {
        "post_attention_layernorm": "ffn_norm",
        **{f"self_attn.{n}_proj": f"attention.w{n}" for n in "qkvo"},
    }
    names |= {"mlp": "feed_forward", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
    weights = {
        k: interleaved(v) if ".wq." in k or ".wk." in k else v for k, v in renamed(model, names).items()
    }
    dcp.save(
        weights | {"train_state": {"step": torch.tensor(3)}},
        checkpoint_id=tmp_path / "checkpoint/step-3",
        no_dist=True,
    )
    assert_logits(LocalCheckpoints(tmp_path, config=model.config)[0], model(IDS).logits)
    with refused("only Llama"):
        _ = LocalCheckpoints(tmp_path, config=tiny.model("mistral").config)[0].model


def save_olmo_core(folder, model, monkeypatch, **attention):
    names = {
        "model.embed_tokens": "embeddings",
        "model.norm": "lm_head.norm",
        "lm_head.weight": "lm_head.w_out.weight",
    }
    names |= {
        "model.layers": "blocks",
        "self_attn": "attention",
        "o_proj": "w_out",
        **{f"{n}_proj": f"w_{n}" for n in "qkv"},
    }
    names |= {"post_attention_layernorm": "attention_norm", "post_feedforward_layernorm": "feed_forward_norm"}
    names |= {"mlp": "feed_forward", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
    dcp.save({"model": renamed(model, names)}, checkpoint_id=folder / "model_and_optim", no_dist=True)

    place = make_dataclass(
        "_StorageInfo", ["relative_path", "offset", "length"], namespace={"__module__": "olmo"}
    )
    place.__module__ = "olmo"
    metadata = pickle.loads((folder / "model_and_optim/.metadata").read_bytes())
    metadata.storage_data = {
        k: place(v.relative_path, v.offset, v.length) for k, v in metadata.storage_data.items()
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "olmo", types.SimpleNamespace(_StorageInfo=place))
        (folder / "model_and_optim/.metadata").write_bytes(pickle.dumps(metadata))

    norm = {"name": "rms", "eps": 1e-5, "bias": False}
    attention |= {
        "n_heads": 4,
        "n_kv_heads": 2,
        "qk_norm": norm,
        "rope": {"name": "default", "theta": 10_000},
    }
    block = {
        "name": "reordered_norm",
        "attention": attention,
        "layer_norm": norm,
        "feed_forward": {"hidden_size": 64},
    }
    config = {
        "d_model": 32,
        "vocab_size": 700,
        "n_layers": 2,
        "block": block,
        "lm_head": {"layer_norm": norm},
    }
    (folder / "config.json").write_text(json.dumps({"model": config}))


def test_olmo_core_needs_no_config(tmp_path, monkeypatch, refused):
    save_olmo_core(tmp_path / "step10", model := tiny.model("olmo2"), monkeypatch)
    assert_logits(LocalCheckpoints(tmp_path)[0], model(IDS).logits)
    save_olmo_core(tmp_path / "step20", model, monkeypatch, clip_qkv=8.0)
    with refused("attention.clip_qkv=8.0.*convert_checkpoint_to_hf"):
        LocalCheckpoints(tmp_path)


def save_litgpt(folder, model, **changes):
    names = {
        "model.embed_tokens": "transformer.wte",
        "model.layers": "transformer.h",
        "model.norm": "transformer.ln_f",
    }
    names |= {
        "self_attn": "attn",
        "o_proj": "proj",
        "input_layernorm": "norm_1",
        "post_attention_layernorm": "norm_2",
    }
    weights = renamed(model, names | {"gate_proj": "fc_1", "up_proj": "fc_2", "down_proj": "proj"})
    for at in (f"transformer.h.{layer}.attn" for layer in range(2)):
        weights[f"{at}.qkv.weight"] = torch.cat([weights.pop(f"{at}.{part}_proj.weight") for part in "qkv"])
    settings = {
        "block_size": 128,
        "n_layer": 2,
        "n_embd": 32,
        "n_head": 4,
        "n_query_groups": 2,
        "head_size": 8,
    }
    settings |= {"padded_vocab_size": 700, "intermediate_size": 64, "norm_eps": 1e-6, "rope_base": 10_000}
    folder.mkdir(parents=True)
    torch.save({"model": weights, "iter_num": 28, "step_count": 7}, folder / "lit_model.pth")
    (folder / "model_config.yaml").write_text(
        json.dumps(settings | {"mlp_class_name": "LLaMAMLP", **changes})
    )
    tiny.model("gpt2").config.save_pretrained(folder)  # As it copies the one beside its tokenizer.


@pytest.mark.parametrize("name", ["step-00000007", "final"])
def test_litgpt_needs_no_config(tmp_path, name):
    save_litgpt(tmp_path / name, model := tiny.model("llama"))
    [checkpoint] = LocalCheckpoints(tmp_path / name)
    assert checkpoint.step == 7
    assert_logits(checkpoint, model(IDS).logits)


@pytest.mark.parametrize("change", [{"rope_condense_ratio": 4}, {"from_a_later_release": True}])
def test_a_setting_of_litgpt_that_would_be_lost_is_refused(tmp_path, refused, change):
    save_litgpt(tmp_path / "step-00000007", tiny.model("llama"), **change)
    with refused(f"{next(iter(change))}.*convert_from_litgpt"):
        LocalCheckpoints(tmp_path)


def save_nanochat(folder, step, extra=(), **changes):
    """Returns the logits, by nanochat's equations. Its vocabulary is padded."""
    shapes = {"transformer.wte": (704, 16), "lm_head": (704, 16)}
    parts = {"attn.c_q": (16, 16), "attn.c_k": (8, 16), "attn.c_v": (8, 16), "attn.c_proj": (16, 16)}
    shapes |= {
        f"transformer.h.0.{k}": v for k, v in (parts | {"mlp.c_fc": (64, 16), "mlp.c_proj": (16, 64)}).items()
    }
    torch.manual_seed(step)
    weights = {f"{name}.weight": torch.randn(shape) / 2 for name, shape in shapes.items()}
    torch.save(weights | dict.fromkeys(extra, torch.ones(1)), folder / f"model_{step:06d}.pt")
    settings = {
        "sequence_len": 32,
        "vocab_size": 700,
        "n_layer": 1,
        "n_head": 2,
        "n_kv_head": 1,
        "n_embd": 16,
    }
    (folder / f"meta_{step:06d}.json").write_text(
        json.dumps({"step": step, "model_config": settings | changes})
    )

    def norm(x):
        return functional.rms_norm(x, x.shape[-1:])

    def through(name, x):
        return x @ weights[f"transformer.h.0.{name}.weight"].T

    def rotated(x):
        angles = torch.arange(12)[:, None] * 10_000 ** -(torch.arange(4) / 4)
        turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones(12, 4), -angles)
        return norm(torch.cat([turned.real, turned.imag], -1))

    x = norm(weights["transformer.wte.weight"][IDS[0]])
    q, k, v = (through(f"attn.c_{part}", norm(x)).view(12, -1, 8).transpose(0, 1) for part in "qkv")
    heads = functional.scaled_dot_product_attention(
        rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
    )
    x = x + through("attn.c_proj", heads.transpose(0, 1).flatten(1))
    x = x + through("mlp.c_proj", through("mlp.c_fc", norm(x)).relu() ** 2)
    return 15 * torch.tanh(norm(x) @ weights["lm_head.weight"][:700].T / 15)[None]


def test_nanochats_folder_is_a_run(tmp_path):
    logits = {step: save_nanochat(tmp_path, step) for step in (100, 200)}
    for options in {}, {"load": lambda path: torch.nn.Embedding(4, 4)}:
        assert LocalCheckpoints(tmp_path, **options).steps == [100, 200]
    for checkpoint in LocalCheckpoints(tmp_path):
        assert_logits(checkpoint, logits[checkpoint.step])


def test_nanochats_later_architectures_are_refused(tmp_path, refused):
    save_nanochat(tmp_path, 100, extra=["resid_lambdas"])
    with refused("unknown weights: resid_lambdas.*load=", RuntimeError):
        _ = LocalCheckpoints(tmp_path)[0].model
    save_nanochat(tmp_path, 100, window_pattern="SSSL")
    with refused("window_pattern='SSSL'.*load="):
        LocalCheckpoints(tmp_path)


def test_a_last_checkpoint_without_its_last_file_is_left_for_later(tmp_path):
    save_nanochat(tmp_path, 100), save_nanochat(tmp_path, 200)
    (tmp_path / "meta_000200.json").unlink()
    for step in 1, 2:
        save_litgpt(tmp_path / f"lit/step-{step}", tiny.model("llama"))
    (tmp_path / "lit/step-2/model_config.yaml").unlink()
    for run, steps in (tmp_path, [100]), (tmp_path / "lit", [1]):
        with pytest.warns(StepgridWarning, match="still being written"):
            assert LocalCheckpoints(run).steps == steps


@pytest.mark.parametrize("trainer", ["nanochat", "litgpt", "olmo-core", "deepspeed"])
def test_a_watch_holds_all_that_a_format_needs(tmp_path, monkeypatch, val, out, trainer):
    (run := tmp_path / "run").mkdir()
    options = {"config": tiny.model("gpt2").config} if trainer == "deepspeed" else {}
    {
        "nanochat": lambda: save_nanochat(run, 7),
        "litgpt": lambda: save_litgpt(run / "step-00000007", tiny.model("llama")),
        "olmo-core": lambda: save_olmo_core(run / "step7", tiny.model("olmo2"), monkeypatch),
        "deepspeed": lambda: save_zero(run / "global_step7", tiny.model("gpt2")),
    }[trainer]()
    task = TokenLoss(val, sequence_length=16)
    watched = watch(run, task, out, until_idle=0.1, **options)
    assert (
        watched["loss"].sel(step=7).item() == evaluate(LocalCheckpoints(run, **options), task)["loss"].item()
    )


def test_weights_beside_lightnings_own_are_a_second_model(tmp_path, refused):
    average, trained = tiny.model(seed=1), tiny.model(seed=2)
    saved = {
        "state_dict": average.state_dict(),
        "current_model_state": trained.state_dict(),
        "global_step": 4,
    }
    torch.save(saved, tmp_path / "a.ckpt")
    with refused("several models, under '.', 'current_model_state'"):
        LocalCheckpoints(tmp_path, config=trained.config)
    for key, model in {".": average, "current_model_state": trained}.items():
        assert_logits(LocalCheckpoints(tmp_path, config=model.config, model_key=key)[0], model(IDS).logits)


def test_a_trained_head_is_not_dropped_for_the_tied_one(tmp_path, refused):
    model = tiny.model("gpt2")
    save_ckpt(
        tmp_path, torch.nn.ModuleDict({"transformer": model.transformer, "head": torch.nn.Linear(32, 700)})
    )
    with refused("head that its config has no place for: head.bias, head.weight", RuntimeError):
        _ = LocalCheckpoints(tmp_path, config=model.config)[0].model
