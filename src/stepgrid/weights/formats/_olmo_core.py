"""OLMo-core, whose folder has shards in `model_and_optim`, and the whole experiment in `config.json`."""

from collections.abc import Iterator, Mapping
from typing import Any

from stepgrid._support import listing
from stepgrid.weights.formats._distributed import DistributedCheckpoint
from stepgrid.weights.formats._format import Weights, json_in, unexpected_settings
from stepgrid.weights.formats._state_files import recorded_step

_CONVERSION = "Convert it with OLMo-core's convert_checkpoint_to_hf.py"

_DECIDE_NO_NUMBER = (
    *("_CLASS_", "dtype", "full_precision", "backend", "use_flash", "loss_implementation", "dropout"),
    *("init_method", "init_seed", "init_std", "embedding_init_std", "freeze_params"),
)
_NORMS = ("layer_norm", "attention.qk_norm", "lm_head.layer_norm")
_RMS_NORMS = ("rms", "fused_rms", "qwen_rms")
_USUAL = {
    **dict.fromkeys(["name", "attention.name", "attention.rope.name"], "default"),
    **dict.fromkeys(["feed_forward.name", "lm_head.name"], "default"),
    "attention.type": "attention",
    "attention.rope.partial_rotary_factor": 1.0,
    "feed_forward.activation": "silu",
}
# By the kind of block, and whether queries and keys have a norm over all heads or over each.
_MODEL_TYPES = {("default", None): "llama", ("default", "each"): "qwen3", ("reordered_norm", "all"): "olmo2"}

_NAMES = {
    "embeddings": "model.embed_tokens",
    **{f"blocks.#.attention.w_{part}": f"model.layers.#.self_attn.{part}_proj" for part in "qkv"},
    **{f"blocks.#.attention.{part}_norm": f"model.layers.#.self_attn.{part}_norm" for part in "qk"},
    "blocks.#.attention.w_out": "model.layers.#.self_attn.o_proj",
    "blocks.#.feed_forward.w1": "model.layers.#.mlp.gate_proj",
    "blocks.#.feed_forward.w2": "model.layers.#.mlp.down_proj",
    "blocks.#.feed_forward.w3": "model.layers.#.mlp.up_proj",
    "lm_head.norm": "model.norm",
    "lm_head.w_out": "lm_head",
}
_NORMS_BEFORE = {
    "blocks.#.attention_norm": "model.layers.#.input_layernorm",
    "blocks.#.feed_forward_norm": "model.layers.#.post_attention_layernorm",
}
_NORMS_AFTER = {
    "blocks.#.attention_norm": "model.layers.#.post_attention_layernorm",
    "blocks.#.feed_forward_norm": "model.layers.#.post_feedforward_layernorm",
}


class OlmoCore(DistributedCheckpoint):
    writer = "OLMo-core"
    own_name = "lm_head.w_out.weight"

    def is_recognised(self) -> bool:
        return bool(self.folders) and ("model_and_optim" in self.names or bool(self._model))

    def is_marked_as_whole(self) -> bool:
        """Its trainer, whose own state is in `train`, goes on to write the config."""
        return not self.is_partial() and ("train" not in self.names or bool(self._model))

    def step(self, in_name: int | None) -> int | None:
        state = self.path / "train" / "rank0.pt"
        return recorded_step(state, None) if in_name is None and state.exists() else in_name

    def config(self) -> dict[str, Any] | None:
        if not self._model:
            return None
        settings = dict(_flattened(self._model))  # Each setting is taken out as it is used.
        try:
            config = _as_transformers(settings)
        except KeyError:
            raise self.unchecked("blocks unlike those of Llama, Qwen3 or OLMo 2 and 3", _CONVERSION) from None
        if others := unexpected_settings(settings, _USUAL):
            raise self.unchecked(listing(others), _CONVERSION)
        length = json_in(self.path / "config.json").get("train_module", {}).get("max_sequence_length")
        return config | ({"max_position_embeddings": length} if length else {})

    def translated(self, weights: Weights, config: Any) -> Weights:
        norms = _NORMS_AFTER if config.model_type in ("olmo2", "olmo3") else _NORMS_BEFORE
        return self.renamed(weights, _NAMES | norms)

    @property
    def _model(self) -> dict[str, Any]:
        model = json_in(self.path / "config.json").get("model")
        return model if isinstance(model, dict) and "d_model" in model else {}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A block's parts are named without it, and its own kind is `block`."""
    for name, value in settings.items():
        name = f"{prefix}{name}".replace("sequence_mixer", "attention")  # Its name in later releases.
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        elif value is not None and name.rpartition(".")[2] not in _DECIDE_NO_NUMBER:
            yield "block" if name == "block.name" else name.removeprefix("block."), value


def _as_transformers(settings: dict[str, Any]) -> dict[str, Any]:
    """It raises KeyError for a model that is of none of the known kinds."""
    norm_of_heads = "each" if settings.pop("attention.use_head_qk_norm", False) else "all"
    has_such_norm = "attention.qk_norm.name" in settings
    width, heads = settings.pop("d_model"), settings.pop("attention.n_heads")
    config = {
        "model_type": _MODEL_TYPES[settings.pop("block"), norm_of_heads if has_such_norm else None],
        "hidden_size": width,
        "vocab_size": settings.pop("vocab_size"),
        "num_hidden_layers": settings.pop("n_layers"),
        "num_attention_heads": heads,
        "num_key_value_heads": settings.pop("attention.n_kv_heads", heads),
        "head_dim": settings.pop("attention.head_dim", width // heads),
        "intermediate_size": settings.pop("feed_forward.hidden_size"),
        "rms_norm_eps": settings["layer_norm.eps"],
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": float(settings.pop("attention.rope.theta")),
        },
        "tie_word_embeddings": settings.pop("tie_word_embeddings", False),
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    for norm in _NORMS:
        if settings.get(f"{norm}.name") in _RMS_NORMS and settings[f"{norm}.eps"] == config["rms_norm_eps"]:
            del settings[f"{norm}.name"], settings[f"{norm}.eps"]
    windows = set(settings.get("attention.sliding_window.pattern", ())) - {-1}
    if config["model_type"] == "olmo2" and len(windows) == 1:
        kinds = _kinds_of_layers(settings, config["num_hidden_layers"])
        rotary = dict.fromkeys(kinds, config["rope_parameters"])
        config |= {"model_type": "olmo3", "sliding_window": windows.pop(), "layer_types": kinds}
        config["rope_parameters"] = rotary
    return config


def _kinds_of_layers(settings: dict[str, Any], count: int) -> list[str]:
    """A first layer that must see everything does not count in the pattern, where -1 means no window."""
    pattern = settings.pop("attention.sliding_window.pattern")
    first = [-1] if settings.pop("attention.sliding_window.force_full_attention_on_first_layer") else []
    windows = [*first, *pattern * count][:count]
    if settings.pop("attention.sliding_window.force_full_attention_on_last_layer"):
        windows[-1] = -1
    return ["full_attention" if window == -1 else "sliding_attention" for window in windows]
