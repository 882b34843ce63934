"""litgpt, whose folder has `lit_model.pth` and `model_config.yaml`."""

from typing import TYPE_CHECKING, Any

from stepgrid._support import listing
from stepgrid.weights.formats._format import (
    Format,
    State,
    Weights,
    is_cut_short,
    split_by_group,
    unexpected_settings,
)
from stepgrid.weights.formats._state_files import recorded_step, state_of

if TYPE_CHECKING:
    from torch import Tensor


_WEIGHTS, _CONFIG = "lit_model.pth", "model_config.yaml"
_CONVERSION = "Convert it with `litgpt convert_from_litgpt`"

_FIELDS = {
    "block_size": "max_position_embeddings",
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "padded_vocab_size": "vocab_size",
    "intermediate_size": "intermediate_size",
}
_DECIDE_NO_NUMBER = ("name", "hf_config", "vocab_size", "padding_multiple")
_USUAL = {
    "norm_1": True,
    "norm_2": True,
    "norm_qk_type": "default",
    "rope_condense_ratio": 1,
    "gelu_approximate": "none",
    "routed_scaling_factor": 1.0,
}
_OF_LLAMA = {
    "norm_class_name": "RMSNorm",
    "rotary_percentage": 1.0,
    "bias": False,
    "parallel_residual": False,
}
_OF_NEOX = {"norm_class_name": "LayerNorm", "mlp_class_name": "GptNeoxMLP", "bias": True}
_LLAMA_3_ROTARY = {
    "factor": "factor",
    "low_freq_factor": "low_freq_factor",
    "high_freq_factor": "high_freq_factor",
    "original_max_seq_len": "original_max_position_embeddings",
}

_LLAMAS_NAMES = {
    "transformer.wte": "model.embed_tokens",
    "transformer.h.#.norm_1": "model.layers.#.input_layernorm",
    **{f"transformer.h.#.attn.{part}": f"model.layers.#.self_attn.{part}_proj" for part in "qkv"},
    **{f"transformer.h.#.attn.norm_{part}": f"model.layers.#.self_attn.{part}_norm" for part in "qk"},
    "transformer.h.#.attn.proj": "model.layers.#.self_attn.o_proj",
    "transformer.h.#.norm_2": "model.layers.#.post_attention_layernorm",
    "transformer.h.#.mlp.fc_1": "model.layers.#.mlp.gate_proj",
    "transformer.h.#.mlp.fc_2": "model.layers.#.mlp.up_proj",
    "transformer.h.#.mlp.proj": "model.layers.#.mlp.down_proj",
    "transformer.ln_f": "model.norm",
    "lm_head": "lm_head",
}
_NEOXS_NAMES = {
    "transformer.wte": "gpt_neox.embed_in",
    "transformer.h.#.norm_1": "gpt_neox.layers.#.input_layernorm",
    "transformer.h.#.attn.attn": "gpt_neox.layers.#.attention.query_key_value",
    "transformer.h.#.attn.proj": "gpt_neox.layers.#.attention.dense",
    "transformer.h.#.norm_2": "gpt_neox.layers.#.post_attention_layernorm",
    "transformer.h.#.mlp.fc": "gpt_neox.layers.#.mlp.dense_h_to_4h",
    "transformer.h.#.mlp.proj": "gpt_neox.layers.#.mlp.dense_4h_to_h",
    "transformer.ln_f": "gpt_neox.final_layer_norm",
    "lm_head": "embed_out",
}


class LitGpt(Format):
    writer = "litgpt"
    may_use_config_near = False  # One in its folder is a copy of that beside its tokenizer.
    own_name = "transformer.wte.weight"

    def is_recognised(self) -> bool:
        return any(name.startswith(_WEIGHTS) for name in self.names)

    def weight_files(self) -> list[str]:
        return [_WEIGHTS, _CONFIG]

    def is_marked_as_whole(self) -> bool:
        return bool(self._settings())

    def is_partial(self) -> bool:
        return not (self._settings() and _WEIGHTS in self.names) or is_cut_short(self.path / _WEIGHTS)

    def step(self, in_name: int | None) -> int | None:
        return recorded_step(self.path / _WEIGHTS, None) if in_name is None else in_name

    def config(self) -> dict[str, Any] | None:
        if _WEIGHTS not in self.names:
            raise self.unchecked("only an adapter", "Merge it with `litgpt merge_lora`")
        settings = self._settings()
        if not _FIELDS.keys() <= settings.keys():
            return None
        is_llama = settings["mlp_class_name"] == "LLaMAMLP"
        # litgpt builds other norms for these names.
        name = settings.get("name", "")
        if ("Gemma" if is_llama else "OLMo") in name:
            raise self.unchecked(f"the norms of {name}", _CONVERSION)

        # Each setting is taken out as it is used.
        settings = {name: value for name, value in settings.items() if name not in _DECIDE_NO_NUMBER}
        config = {field: settings.pop(name) for name, field in _FIELDS.items()}
        config |= _as_llama(settings) if is_llama else _as_neox(settings, config)
        if others := unexpected_settings(settings, _USUAL | (_OF_LLAMA if is_llama else _OF_NEOX)):
            raise self.unchecked(listing(others), _CONVERSION)
        return config | {"tie_word_embeddings": False, "bos_token_id": None, "eos_token_id": None}

    def state(self) -> State:
        from stepgrid.weights.formats._tensor_files import read_state_file

        return state_of(read_state_file(self.path / _WEIGHTS), self.path / _WEIGHTS)

    def translated(self, weights: Weights, config: Any) -> Weights:
        """`qkv` has all the queries first. `attn`, its name in earlier releases, goes head by head."""
        if config.model_type == "gpt_neox":
            for key in [key for key in weights if ".attn.qkv." in key]:
                weights[key.replace(".qkv.", ".attn.")] = _head_by_head(weights.pop(key), config)
            return self.renamed(weights, _NEOXS_NAMES)
        for key in [key for key in weights if ".attn.qkv." in key or ".attn.attn." in key]:
            attention, name, kind = key.rsplit(".", 2)
            parts = (_split_in_three if name == "qkv" else split_by_group)(weights.pop(key), config)
            weights |= {f"{attention}.{part}.{kind}": tensor for part, tensor in parts.items()}
        return self.renamed(weights, _LLAMAS_NAMES)

    def _settings(self) -> dict[str, Any]:
        from ruamel.yaml import YAML, YAMLError

        try:
            settings = YAML(typ="safe").load(self.path / _CONFIG)
        except (OSError, YAMLError):
            return {}
        return settings if isinstance(settings, dict) else {}


def _as_llama(settings: dict[str, Any]) -> dict[str, Any]:
    del settings["mlp_class_name"]
    model_type = "llama"
    if settings.pop("norm_qk", False):
        model_type = "qwen3"
    elif settings.pop("attn_bias", False):
        model_type = "qwen2"

    rotary = {"rope_type": "default", "rope_theta": float(settings.pop("rope_base"))}
    if (settings.get("rope_adjustments") or {}).keys() == _LLAMA_3_ROTARY.keys():
        rotary["rope_type"] = "llama3"
        rotary |= {_LLAMA_3_ROTARY[name]: value for name, value in settings.pop("rope_adjustments").items()}
    return {
        "model_type": model_type,
        "head_dim": settings.pop("head_size"),
        "num_key_value_heads": settings.pop("n_query_groups"),
        "rms_norm_eps": settings.pop("norm_eps"),
        "rope_parameters": rotary,
    }


def _as_neox(settings: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Its heads can only be alike, and fill the width."""
    heads = config["num_attention_heads"]
    for name, value in {"n_query_groups": heads, "head_size": config["hidden_size"] // heads}.items():
        if settings.get(name) == value:
            del settings[name]
    return {
        "model_type": "gpt_neox",
        "use_parallel_residual": settings.pop("parallel_residual"),
        "layer_norm_eps": settings.pop("norm_eps"),
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": float(settings.pop("rope_base")),
            "partial_rotary_factor": settings.pop("rotary_percentage"),
        },
    }


def _split_in_three(fused: "Tensor", config: Any) -> "dict[str, Tensor]":
    heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
    parts = fused.split([count * len(fused) // sum(heads) for count in heads])
    return dict(zip("qkv", parts, strict=True))


def _head_by_head(fused: "Tensor", config: Any) -> "Tensor":
    return fused.unflatten(0, (3, config.num_attention_heads, -1)).transpose(0, 1).flatten(0, 2)
