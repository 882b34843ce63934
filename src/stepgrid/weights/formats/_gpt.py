"""nanoGPT and gigaGPT checkpoints: one dictionary in a file, holding a GPT-2 under other names."""

import pickle
import re
import zipfile
from collections.abc import Collection
from functools import cached_property
from typing import Any

from stepgrid._support import listing, reason
from stepgrid.errors import InputError, RunError
from stepgrid.weights.formats._format import LIGHTNING_SUFFIX, State, Weights
from stepgrid.weights.formats._state_files import StateFile, state_of
from stepgrid.weights.formats._which_model import unwrapped

_HDF5 = b"\x89HDF\r\n\x1a\n"

# GPT2Config's name: nanoGPT's name, gigaGPT's name, the default of both.
_FIELDS: dict[str, tuple[Any, ...]] = {
    "vocab_size": ("vocab_size", "vocab_size", 50257),
    "n_positions": ("block_size", "max_position_embeddings", 2048),
    "n_embd": ("n_embd", "width", 768),
    "n_layer": ("n_layer", "depth", 12),
    "n_head": ("n_head", "heads", 12),
}
_GIGAGPT_NAMES = {
    r"^decoder\.": "h.",
    r"attn\.proj_output": "attn.c_proj",
    r"ffn\.fc": "mlp.c_fc",
    r"ffn\.proj": "mlp.c_proj",
}


class GptFile(StateFile):
    writer = "nanoGPT or gigaGPT"
    holds_config = True

    def is_recognised(self) -> bool:
        is_described = self.location.config or self.location.loader
        return self.path.is_file() and self.path.suffix != LIGHTNING_SUFFIX and not is_described

    def step(self, in_name: int | None) -> int | None:
        try:
            step = self._saved.get("iter_num", self._saved.get("global_step"))
        except RunError:
            if in_name is None:
                raise
            return in_name  # Its cells will fail, with the reason.
        return in_name if step is None else int(step)

    def config(self) -> dict[str, Any]:
        settings, column = self._settings, 0 if self._is_nanogpts else 1
        sizes = {field: settings.get(names[column], default) for field, (*names, default) in _FIELDS.items()}
        dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), settings.get("dropout", 0.0))
        ends = dict.fromkeys(("bos_token_id", "eos_token_id"), 50256 if sizes["vocab_size"] > 50256 else None)
        # Both use the exact GELU, where GPT-2 has the tanh form.
        return {"model_type": "gpt2", "activation_function": "gelu", **sizes, **dropout, **ends}

    def state(self) -> State:
        return state_of(self._saved["model"], self.path)

    def weights(self, config: Any, expected: Collection[str]) -> Weights:
        state = self.state()
        weights = self._as_gpt2(state.read(state.shapes))
        if not self._settings.get("bias", True):
            weights = self._zero_biases(weights) | weights
        if (embeddings := weights.get("transformer.wte.weight")) is not None:
            config.tie_word_embeddings = weights.setdefault("lm_head.weight", embeddings).equal(embeddings)
        if unknown := weights.keys() - set(expected):
            raise RunError(f"{self.path} has unknown weights: {listing(sorted(unknown))}.")
        return weights

    @cached_property
    def _saved(self) -> dict[str, Any]:
        import torch

        from stepgrid.weights.formats._tensor_files import unsafe_pickle

        path = self.path
        with path.open("rb") as file:
            if file.read(len(_HDF5)) == _HDF5:
                raise InputError(
                    f"{path} is in Cerebras' HDF5 container. Where cerebras_pytorch is installed, save "
                    "it again with torch.save(cstorch.load(path), new_path), and use that file."
                )
        try:
            saved = torch.load(path, "meta" if zipfile.is_zipfile(path) else "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise unsafe_pickle(path, error) from None
        except Exception as error:
            raise RunError(f"{path} is corrupt or cut short. {reason(error)}") from error
        if not (isinstance(saved, dict) and "model" in saved and {"model_args", "model_config"} & {*saved}):
            raise InputError(
                f"{path} is not a nanoGPT or gigaGPT checkpoint. If its weights have transformers' names, "
                "give its config with config=. Otherwise, give a function that loads it with load=."
            )
        return saved

    @property
    def _is_nanogpts(self) -> bool:
        return "model_args" in self._saved

    @property
    def _settings(self) -> dict[str, Any]:
        return self._saved["model_args" if self._is_nanogpts else "model_config"]

    def _as_gpt2(self, stored: Weights) -> Weights:
        import torch

        weights = {}
        for key, tensor in stored.items():
            key = unwrapped(key).removeprefix("transformer.")
            for pattern, name in _GIGAGPT_NAMES.items():
                key = re.sub(pattern, name, key)
            if not key.endswith(".attn.bias"):  # nanoGPT's causal mask
                weights[key if key.startswith("lm_head") else f"transformer.{key}"] = tensor
        for key in [key for key in weights if ".proj_q." in key]:
            names = [key.replace("proj_q", f"proj_{part}") for part in "qkv"]
            if absent := [name for name in names if name not in weights]:
                raise RunError(f"{self.path} is missing weights: {listing(absent)}.")
            weights[key.replace("proj_q", "c_attn")] = torch.cat([weights.pop(name) for name in names])
        # GPT-2 stores its linear layers as [in, out].
        linear = re.compile(r"\.c_(attn|proj|fc)\.weight$")
        return {
            key: tensor.T.contiguous() if linear.search(key) else tensor for key, tensor in weights.items()
        }

    def _zero_biases(self, weights: Weights) -> Weights:
        """gigaGPT keeps the biases of its layer norms. nanoGPT drops those too."""
        with_bias = re.compile(r"\.(c_|ln_)\w+\.weight$" if self._is_nanogpts else r"\.c_\w+\.weight$")
        return {
            key.removesuffix("weight") + "bias": weight.new_zeros(weight.shape[-1])
            for key, weight in weights.items()
            if with_bias.search(key)
        }
