"""What a user's `load` function returns, made to look like one of transformers' causal models."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from stepgrid._support import described, reason_with_traceback
from stepgrid.errors import InputError, RunError
from stepgrid.weights._location import Loader

_CASTS = {"float32": "float", "float64": "double", "float16": "half", "bfloat16": "bfloat16"}
_PROBE_SHAPE = (2, 3)


class PlainConfig(PreTrainedConfig):
    """Of a model that transformers does not know."""

    model_type = "plain"


class PlainModel(PreTrainedModel, GenerationMixin):
    """`module` is the user's own. It is given token ids and nothing else, so it has no cache and no mask."""

    config_class = PlainConfig

    def __init__(self, config: PlainConfig, module: nn.Module) -> None:
        super().__init__(config)
        self.module = module
        self.generation_config.use_cache = False

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, return_dict: bool = True
    ) -> Any:
        if attention_mask is not None and not attention_mask.all():
            raise RunError("A model from a load function takes no attention mask.")
        return CausalLMOutput(logits=_logits_in(self.module(input_ids)))

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    def get_output_embeddings(self) -> nn.Module | None:
        """A guess, which the scorer confirms. It saves holding logits for tokens that are not scored."""
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        heads = [layer for layer in layers if layer.out_features == self.config.vocab_size]
        return heads[0] if len(heads) == 1 else None


def call_loader(loader: Loader, path: Path, device: torch.device, dtype: str) -> nn.Module:
    try:
        module = loader(path)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise RunError(f"{loader.name} could not load {path}. {reason_with_traceback(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{loader.name} must return a torch module, not {described(module)}.")
    # `to(dtype)` would also cast complex rotary tables, and drop their imaginary parts.
    return getattr(module.to(device), _CASTS[dtype])().eval()


def as_model(module: nn.Module, loader: Loader, config: Any, kind: str, device: torch.device) -> Any:
    """`config` is the one that was given, and `kind` is that of its model."""
    if isinstance(module, PreTrainedModel):
        if module.config.model_type != config.model_type:
            raise InputError(
                f"{loader.name} returns one of transformers' models, whose kind and length must be known "
                f"before it is loaded. Give its {module.config.model_type} config too, with config=."
            )
        return module
    if kind != "causal":
        raise InputError(f"{loader.name} returns a plain module, which is scored only as a causal model.")
    with torch.no_grad():
        logits = _logits_in(module(torch.zeros(_PROBE_SHAPE, dtype=torch.long, device=device)))
    if not isinstance(logits, Tensor) or logits.shape[:-1] != _PROBE_SHAPE:
        found = f"the shape {list(logits.shape)}" if isinstance(logits, Tensor) else described(logits)
        raise InputError(
            f"Given ids of the shape {list(_PROBE_SHAPE)}, the module from {loader.name} answers with "
            f"{found}. It must give logits for every token, as [row, token, word]."
        )
    max_length = getattr(config, "max_position_embeddings", None)
    plain = PlainConfig(vocab_size=logits.shape[-1], max_position_embeddings=max_length)
    return PlainModel(plain, module).eval()


def _logits_in(output: Any) -> Any:
    """A module may also return its loss, before or after them."""
    if isinstance(output, tuple | list):
        return next((part for part in output if isinstance(part, Tensor) and part.ndim == 3), output)
    return output.get("logits", output) if isinstance(output, dict) else getattr(output, "logits", output)
