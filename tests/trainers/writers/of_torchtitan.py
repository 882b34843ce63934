"""torchtitan's Llama 3 with grouped heads, saved as its checkpointer saves a model."""

import torch
from torch.distributed import checkpoint as dcp
from torch.distributed import pipelining

from expected import IDS, make_lively, save_expected

# torchtitan imports these from a later torch, and uses them only to train in a pipeline.
pipelining.analyze_pipeline_activation_liveness = pipelining.PipelineStageInfo = None

from torchtitan.config import ParallelismConfig  # noqa: E402
from torchtitan.models.llama3 import flavors  # noqa: E402

ROTARY = {"rope_type": "llama3", "rope_theta": 500_000.0, "factor": 8.0, "low_freq_factor": 1.0}
ROTARY |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
CONFIG = {"model_type": "llama", "vocab_size": 2048, "hidden_size": 256, "intermediate_size": 48}
CONFIG |= {"num_hidden_layers": 2, "num_attention_heads": 16, "num_key_value_heads": 4, "rms_norm_eps": 1e-5}
CONFIG |= {"rope_parameters": ROTARY, "max_position_embeddings": 131_072}


def attend(queries, keys, values, *, scale, enable_gqa, **_):
    """Its own kernels need a GPU."""
    by_head = (own.transpose(0, 1) for own in (queries, keys, values))
    options = {"scale": scale, "enable_gqa": enable_gqa, "is_causal": True}
    return torch.nn.functional.scaled_dot_product_attention(*by_head, **options).transpose(0, 1)


config = flavors.build_model_config("debugmodel", parallelism=ParallelismConfig(), attn_backend="flex")
config.layers = flavors._build_llama3_layers(
    n_layers=2,
    dim=256,
    n_heads=16,
    n_kv_heads=4,
    hidden_dim=48,
    rope=config.layers[0].attention.rope,
    attn_backend="flex",
    enable_sp=False,
)
model = make_lively(config.build(), 0)
for layer in model.layers.values():
    layer.attention.inner_attention.forward = attend
dcp.save(
    model.state_dict() | {"train_state": {"step": 10}}, checkpoint_id="llama/checkpoint/step-10", no_dist=True
)
with torch.no_grad():
    save_expected("llama", {10: torch.stack([model(row, torch.arange(len(row))) for row in IDS])}, CONFIG)
