"""nanoGPT and gigaGPT checkpoints: one dictionary in a file, holding a GPT-2 under other names."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepgrid._support import listing, reason
from stepgrid.errors import InputError, RunError
from stepgrid.weights._pickles import values_of
from stepgrid.weights._wrappers import unwrapped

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


def unsafe_pickle(source: object, error: Exception) -> InputError | RunError:
    if found := re.search(r"GLOBAL (\S+)", str(error)):
        return InputError(
            f"{source} is a pickle that would run code ({found[1]}), so it was not loaded. "
            "If you trust it, load it yourself and save only its tensors and plain values."
        )
    return RunError(f"{source} is corrupt: it is not a file of tensors that PyTorch saved.")


def read(path: Path) -> dict[str, Any]:
    """The dictionary, with tensors for `values_of` to read."""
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


def step_in_gpt_file(path: Path) -> int | None:
    saved = read(path)
    step = saved.get("iter_num", saved.get("global_step"))
    return None if step is None else int(step)


def config_of(path: Path) -> Any:
    return _config(read(path))


def load(path: Path) -> Any:
    from transformers import GPT2LMHeadModel

    saved = read(path)
    with torch.device("meta"):
        model = GPT2LMHeadModel(_config(saved))
    expected = model.state_dict()
    weights = _as_gpt2({key: values_of(own, path) for key, own in saved["model"].items()}, path)
    if not _settings(saved).get("bias", True):
        # gigaGPT keeps the biases of its layer norms; nanoGPT drops those too.
        dropped = [k for k in expected if k.endswith("bias") and ("model_args" in saved or "ln_" not in k)]
        weights = {key: torch.zeros(expected[key].shape) for key in dropped} | weights
    embeddings = weights.get("transformer.wte.weight")
    if embeddings is not None:
        head = weights.setdefault("lm_head.weight", embeddings)
        model.config.tie_word_embeddings = torch.equal(head, embeddings)
    faults = {
        "is missing weights": expected.keys() - weights.keys(),
        "has unknown weights": weights.keys() - expected.keys(),
        "has weights of the wrong shape": {
            key for key in weights.keys() & expected.keys() if weights[key].shape != expected[key].shape
        },
    }
    for fault, keys in faults.items():
        if keys:
            raise RunError(f"{path} {fault}: {listing(sorted(keys))}.")
    model.load_state_dict({key: own.contiguous() for key, own in weights.items()}, assign=True)
    if model.config.tie_word_embeddings:
        model.lm_head.weight = model.transformer.wte.weight
    return model


def _settings(saved: dict[str, Any]) -> dict[str, Any]:
    return saved["model_args"] if "model_args" in saved else saved["model_config"]


def _config(saved: dict[str, Any]) -> Any:
    from transformers import GPT2Config

    settings, column = _settings(saved), 0 if "model_args" in saved else 1
    sizes = {name: settings.get(names[column], default) for name, (*names, default) in _FIELDS.items()}
    dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), settings.get("dropout", 0.0))
    end = 50256 if sizes["vocab_size"] > 50256 else None
    # Both use the exact GELU, where GPT-2 has the tanh form.
    return GPT2Config(**sizes, **dropout, activation_function="gelu", bos_token_id=end, eos_token_id=end)


def _as_gpt2(state: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in state.items():
        key = unwrapped(key).removeprefix("transformer.")
        for pattern, name in _GIGAGPT_NAMES.items():
            key = re.sub(pattern, name, key)
        if not key.endswith(".attn.bias"):  # nanoGPT's causal mask
            weights[key if key.startswith("lm_head") else f"transformer.{key}"] = tensor
    for key in [key for key in weights if ".proj_q." in key]:
        names = [key.replace("proj_q", f"proj_{part}") for part in "qkv"]
        if absent := [name for name in names if name not in weights]:
            raise RunError(f"{path} is missing weights: {listing(absent)}.")
        weights[key.replace("proj_q", "c_attn")] = torch.cat([weights.pop(name) for name in names])
    # GPT-2 stores its linear layers as [in, out].
    linear = re.compile(r"\.c_(attn|proj|fc)\.weight$")
    return {key: tensor.T if linear.search(key) else tensor for key, tensor in weights.items()}
