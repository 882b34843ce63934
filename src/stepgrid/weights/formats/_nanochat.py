"""nanochat, which keeps `model_000100.pt` and `meta_000100.json` of every step in one folder."""

import re
from pathlib import Path
from typing import Any

from stepgrid._support import listing
from stepgrid.weights.formats._format import Weights, json_in, names_in, unexpected_settings
from stepgrid.weights.formats._state_files import StateFile

_MODEL_FILE = re.compile(r"model_(\d{6,})\.pt")
_META_FILE = re.compile(r"meta_\d{6,}\.json")
_FLOAT32_EPSILON = 2**-23  # torch's default, which nanochat's norms keep.

_FIELDS = {
    "sequence_len": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_kv_head": "num_key_value_heads",
    "n_embd": "hidden_size",
}
_NAMES = {
    "transformer.wte": "model.embed_tokens",
    "transformer.h.#.attn.c_q": "model.layers.#.self_attn.q_proj",
    "transformer.h.#.attn.c_k": "model.layers.#.self_attn.k_proj",
    "transformer.h.#.attn.c_v": "model.layers.#.self_attn.v_proj",
    "transformer.h.#.attn.c_proj": "model.layers.#.self_attn.o_proj",
    "transformer.h.#.mlp.c_fc": "model.layers.#.mlp.fc1",
    "transformer.h.#.mlp.c_proj": "model.layers.#.mlp.fc2",
    "lm_head": "lm_head",
}


class Nanochat(StateFile):
    """Its first architecture, which transformers has. Later ones keep constants in their code alone."""

    writer = "nanochat"
    own_name = "transformer.h.0.attn.c_q.weight"

    def is_recognised(self) -> bool:
        if not _MODEL_FILE.fullmatch(self.path.name):
            return False
        return self._meta_file.exists() or any(map(_META_FILE.fullmatch, names_in(self._meta_file.parent)))

    def is_partial(self) -> bool:
        return super().is_partial() or not json_in(self._meta_file)

    def step(self, in_name: int | None) -> int:
        return int(self.path.stem.removeprefix("model_"))

    def config(self) -> dict[str, Any] | None:
        settings = json_in(self._meta_file).get("model_config", {})
        if not _FIELDS.keys() <= settings.keys():
            return None
        if later := unexpected_settings({k: v for k, v in settings.items() if k not in _FIELDS}, {}):
            raise self.unchecked(listing(later), "Convert it to one of transformers' models")
        return {
            "model_type": "nanochat",
            **{field: settings[name] for name, field in _FIELDS.items()},
            "intermediate_size": 4 * settings["n_embd"],
            "rms_norm_eps": _FLOAT32_EPSILON,
            "rope_parameters": {"rope_type": "default", "rope_theta": 10_000.0},
            **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
        }

    def translated(self, weights: Weights, config: Any) -> Weights:
        weights = self.renamed(weights, _NAMES)
        for name in weights.keys() & {"model.embed_tokens.weight", "lm_head.weight"}:
            weights[name] = weights[name][: config.vocab_size]  # nanochat drops the logits of its padding.
        return weights

    @property
    def _meta_file(self) -> Path:
        written_at = self.location.original or self.path
        return written_at.with_name(f"meta_{written_at.stem.removeprefix('model_')}.json")
