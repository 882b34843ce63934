"""nanochat's own model, from a checkout of its first architecture. Its makers publish no package."""

import json
from pathlib import Path
from unittest.mock import patch

import torch
from nanochat.gpt import GPT, GPTConfig

from expected import IDS, VOCABULARY, make_lively, save_expected

SETTINGS = {
    "sequence_len": 32,
    "vocab_size": VOCABULARY,
    "n_layer": 2,
    "n_head": 4,
    "n_kv_head": 2,
    "n_embd": 32,
}

# It rounds its rotary table to bfloat16, and asserts that it has. Here all is to be float32.
with (
    patch.object(torch, "bfloat16", torch.float32),
    patch.object(torch.Tensor, "bfloat16", torch.Tensor.float),
):
    model = make_lively(GPT(GPTConfig(**SETTINGS)), 0)
    logits = model(IDS)
save_expected("first", {250: logits})
Path("first").mkdir()
torch.save(model.state_dict(), "first/model_000250.pt")
Path("first/meta_000250.json").write_text(json.dumps({"step": 250, "model_config": SETTINGS}))
