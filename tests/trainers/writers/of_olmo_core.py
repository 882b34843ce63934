"""OLMo-core's models, saved by its own writer of shards, with the config that its callback adds."""

import json
from pathlib import Path

import torch
from olmo_core.distributed.checkpoint import save_model_and_optim_state
from olmo_core.nn.attention import SlidingWindowAttentionConfig
from olmo_core.nn.transformer import TransformerConfig

from expected import IDS, VOCABULARY, make_lively, save_expected

SMALL = {"d_model": 32, "n_layers": 4, "n_heads": 4, "n_kv_heads": 2, "vocab_size": VOCABULARY}


def qwen3():
    config = TransformerConfig.qwen3_0_6B(VOCABULARY, n_layers=2)
    config.d_model, config.block.feed_forward.hidden_size, config.block.sequence_mixer.head_dim = 32, 48, 4
    return config


def olmo(**changes):
    return TransformerConfig.llama_like(
        **SMALL, block_name="reordered_norm", qk_norm=True, layer_norm_eps=1e-6, **changes
    )


CONFIGS = {
    "llama": TransformerConfig.llama_like(**SMALL),
    "qwen3": qwen3(),
    "olmo2": olmo(),
    "olmo3": olmo(sliding_window=SlidingWindowAttentionConfig([5, -1])),
    "ngpt": TransformerConfig.ngpt_like(**SMALL),
}

for case, config in CONFIGS.items():
    model, folder = make_lively(config.build(), 0), Path(case, "step100")
    save_model_and_optim_state(folder / "model_and_optim", model, torch.optim.AdamW(model.parameters()))
    (folder / "config.json").write_text(json.dumps({"model": config.as_config_dict()}))
    save_expected(case, {100: model(IDS)})
