"""The weights of torchtitan's Llama, as transformers has them."""

from pathlib import Path
from typing import Any

from stepgrid.errors import InputError
from stepgrid.weights.formats._format import Weights
from stepgrid.weights.formats._translating import renamed, split_by_group

OWN_NAME = "layers.0.attention.wo.weight"

_NAMES = {
    "tok_embeddings": "model.embed_tokens",
    "layers.#.attention_norm": "model.layers.#.input_layernorm",
    **{f"layers.#.attention.w{part}": f"model.layers.#.self_attn.{part}_proj" for part in "qkvo"},
    "layers.#.ffn_norm": "model.layers.#.post_attention_layernorm",
    "layers.#.feed_forward.w1": "model.layers.#.mlp.gate_proj",
    "layers.#.feed_forward.w2": "model.layers.#.mlp.down_proj",
    "layers.#.feed_forward.w3": "model.layers.#.mlp.up_proj",
    "norm": "model.norm",
    "output": "lm_head",
    "lm_head": "lm_head",
}


def from_torchtitan(weights: Weights, config: Any, source: Path) -> Weights:
    if config.model_type != "llama":
        raise InputError(
            f"{source} has torchtitan's names, and of its models only Llama can be loaded as it stands. "
            "Convert it with torchtitan's convert_to_hf.py, or give a function that loads it with load=."
        )
    weights = renamed(_unfused(weights, config), _NAMES, source)
    # torchtitan rotates neighbouring rows of a head together. transformers pairs the head's two halves.
    for name in [name for name in weights if ".q_proj." in name or ".k_proj." in name]:
        weights[name] = (
            weights[name].unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
        )
    return weights


def _unfused(weights: Weights, config: Any) -> Weights:
    """Later releases join the three matrices of attention, and two of the feed-forward layer."""
    apart: Weights = {}
    for key, tensor in weights.items():
        key = key.replace(".qkv_linear.", ".")
        if ".wqkv." in key:
            apart |= {
                key.replace("wqkv", f"w{name}"): part for name, part in split_by_group(tensor, config).items()
            }
        elif ".w13." in key:
            apart[key.replace("w13", "w1")], apart[key.replace("w13", "w3")] = tensor.unbind(0)
        elif key != "freqs_cis":  # Early releases saved their rotary table.
            apart[key] = tensor
    return apart
