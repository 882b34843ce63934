"""A real run of `litgpt pretrain`, and one checkpoint each of other architectures."""

import json
from pathlib import Path
from unittest.mock import patch

import lightning
import torch
from litgpt import GPT, Config, pretrain
from litgpt.args import EvalArgs, TrainArgs
from litgpt.data import DataModule
from litgpt.scripts.convert_hf_checkpoint import qkv_reassemble
from litgpt.utils import save_config

from expected import IDS, VOCABULARY, make_lively, save_expected

SMALL = {"n_layer": 2, "n_embd": 32, "n_head": 4, "intermediate_size": 48, "block_size": 32}
SMALL |= {"vocab_size": VOCABULARY, "padded_vocab_size": VOCABULARY}
GROUPED = SMALL | {"n_query_groups": 2, "head_size": 16}
SCALED = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_seq_len": 16}
CONFIGS = {
    "llama3": Config.from_name("Llama-3.2-1B", **GROUPED, rope_adjustments=SCALED),
    "qwen2": Config.from_name("Qwen2.5-0.5B", **GROUPED),
    "qwen3": Config.from_name("Qwen3-0.6B", **GROUPED),
    "pythia": Config.from_name("pythia-14m", **SMALL),
    "earlier-llama": Config.from_name("tiny-llama-1.1b", **GROUPED),
    "earlier-pythia": Config.from_name("pythia-14m", **SMALL),
    "gemma": Config.from_name("Gemma-2b", **GROUPED),
}


class RandomTokens(DataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.randint(VOCABULARY, (64, 33)), batch_size=2)

    val_dataloader = train_dataloader


def train():
    config, losses, log = Config.from_name("tiny-llama-1.1b", **GROUPED), {}, lightning.Fabric.log_dict

    def noting(fabric, metrics, step):
        losses.update({metrics["step"]: metrics["loss"]} if "loss" in metrics else {})
        log(fabric, metrics, step)

    steps = TrainArgs(save_interval=2, log_interval=1, global_batch_size=6, micro_batch_size=2, max_norm=1.0)
    steps.max_tokens, steps.lr_warmup_steps = 4 * 6 * 32, 1
    # The hyperparameters that it would save are those of its command line.
    with patch.object(lightning.Fabric, "log_dict", noting), patch.object(pretrain, "save_hyperparameters"):
        pretrain.setup(
            "tiny",
            config,
            out_dir=Path("pretrained").absolute(),
            precision="32-true",
            data=RandomTokens(),
            train=steps,
            eval=EvalArgs(interval=2, max_iters=2),
            logger_name="tensorboard",
        )
    Path("losses.json").write_text(json.dumps(losses))
    logits, model = {}, GPT(config)
    for step in 2, 4:
        model.load_state_dict(
            torch.load(f"pretrained/step-{step:08d}/lit_model.pth", weights_only=False)["model"]
        )
        logits[step] = model(IDS)
    save_expected("pretrained", logits)


def as_earlier_releases_had_them(weights, config):
    """litgpt's own function says where each row went."""
    for key in [key for key in weights if ".qkv." in key]:
        order = qkv_reassemble(torch.arange(len(weights[key])), config).argsort()
        weights[key.replace(".qkv.", ".attn.")] = weights.pop(key)[order]
    GPT(config).load_state_dict(dict(weights))
    return weights


train()
for case, config in CONFIGS.items():
    model, folder = make_lively(GPT(config), 0), Path(case, "step-00000007")
    weights = model.state_dict()
    if case.startswith("earlier"):
        weights = as_earlier_releases_had_them(weights, config)
    folder.mkdir(parents=True)
    torch.save({"model": weights, "step_count": 7}, folder / "lit_model.pth")
    save_config(config, folder)
    save_expected(case, {7: model(IDS)})
