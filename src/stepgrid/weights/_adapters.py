"""PEFT adapters. One is merged into its base only if that is shown to leave its scores as they are."""

import copy
import json
import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import CausalLMOutput

from stepgrid._support import listing, reason
from stepgrid.errors import RunError
from stepgrid.weights.formats import unsafe_pickle, unwrapped

_PROBE = [[5, 17, 9, 23, 11, 2, 30, 8]]
# PEFT reports these as unexpected, though it has loaded the same values under another name.
_SECOND_COPY = re.compile(r"^prompt_embeddings$|\.(modules_to_save|original_module)\.|trainable_tokens_delta")


def load_adapted(load_base: Callable[[], Any], folder: Path) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="peft")  # They advise on tying, which is seen to here.
        adapted = _adapted(load_base(), folder)
        config = adapted.active_peft_config
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            return UnmergedModel(adapted)
        if (merged := _merged(adapted)) is not None:
            return merged
        del adapted  # The attempt may have changed some of its weights.
        return UnmergedModel(_adapted(load_base(), folder))


def _adapted(model: Any, folder: Path) -> Any:
    try:
        import peft
    except ImportError:
        raise RunError(f"{folder} is a PEFT adapter. Install peft to load it.") from None
    config = peft.PeftConfig.from_pretrained(str(folder))
    config.inference_mode = True
    if str(getattr(config, "init_lora_weights", "")).startswith("pissa_niter"):
        raise RunError(
            f"{folder} changed its base by a random decomposition, which cannot be made again. Save it with "
            "path_initial_model_for_weight_conversion=, or save the merged model."
        )
    weights = read_adapter(folder)
    _resize_vocabulary(model, weights)
    adapted = peft.get_peft_model(model, config).eval()
    _load_weights(adapted, weights, folder)
    return adapted


def read_adapter(folder: Path) -> dict[str, Tensor]:
    import peft

    try:
        weights = peft.load_peft_weights(str(folder), device="cpu")
    except pickle.UnpicklingError as error:
        raise unsafe_pickle(folder, error) from None
    return {unwrapped(name): weight for name, weight in weights.items()}


def _resize_vocabulary(model: Any, weights: Mapping[str, Tensor]) -> None:
    """An adapter that was trained with more tokens, or fewer, carries embeddings of that size."""
    embeddings = model.get_input_embeddings()
    module_name = next(name for name, module in model.named_modules() if module is embeddings)
    pattern = re.compile(rf"(^|\.){re.escape(module_name)}(\.token_adapter)?(\.base_layer)?\.weight$")
    saved = next((weight for name, weight in weights.items() if pattern.search(name)), None)
    if saved is not None and len(saved) != len(embeddings.weight):
        known = len(embeddings.weight)
        model.resize_token_embeddings(len(saved), mean_resizing=False)
        # New rows are random. Any that the adapter does not fill must give an error, and not a score.
        for module in model.get_input_embeddings(), model.get_output_embeddings():
            module.weight.data[known:] = torch.nan


def _load_weights(adapted: Any, weights: dict[str, Tensor], folder: Path) -> None:
    import peft

    expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    missing = [name for name in expected if name not in weights]
    try:
        surplus = [] if missing else peft.set_peft_model_state_dict(adapted, weights).unexpected_keys
    except (RuntimeError, KeyError) as error:
        raise RunError(f"{folder} does not fit its base model. {reason(error)}") from None
    if faulty := [*missing, *(name for name in surplus if not _SECOND_COPY.search(name))]:
        raise RunError(f"{folder} is missing weights, or does not fit its base: {listing(faulty)}.")


def _merged(adapted: Any) -> Any:
    """None if merging fails, or changes the scores."""
    expected = _probe(adapted)
    _untie(adapted.get_base_model())
    try:
        merged = adapted.merge_and_unload()
    except (RuntimeError, ValueError, AttributeError):
        return None
    tolerance = 1e-2 if merged.dtype.itemsize >= 4 else 0.5
    return None if (_probe(merged) - expected).std() > tolerance * expected.std() else merged


@torch.no_grad()
def _probe(model: Any) -> Tensor:
    ids = torch.tensor(_PROBE, device=model.device)
    decoder = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    return model(input_ids=ids, **decoder).logits.float().log_softmax(-1)


def _untie(model: Any) -> None:
    """Merging into one of two modules that share a weight would change both, so each gets its own."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    adapted = [module.get_base_layer() for module in model.modules() if isinstance(module, BaseTunerLayer)]
    uses = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    shared = [layer for layer in adapted if hasattr(layer, "weight") and uses.count(id(layer.weight)) > 1]
    for layer in shared:
        layer.weight = copy.deepcopy(layer.weight)
    if shared:
        model.config.tie_word_embeddings = False


class UnmergedModel(nn.Module):
    """An adapted model whose adapter is more than a change of weights, as with a learned prompt."""

    def __init__(self, adapted: Any) -> None:
        super().__init__()
        self.adapted, base = adapted, adapted.get_base_model()
        self.config, self.generation_config = base.config, getattr(base, "generation_config", None)
        # What it computes can depend on the whole input, so the scorer must take no shortcut.
        self.needs_plain_scoring = True

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return self.adapted.get_base_model().dtype

    def num_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, decoder_input_ids: Tensor | None = None
    ) -> Any:
        decoder = {} if decoder_input_ids is None else {"decoder_input_ids": decoder_input_ids}
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        logits = self.adapted(input_ids=input_ids, attention_mask=mask, **decoder).logits
        # A learned prompt has logits of its own, which come first.
        return CausalLMOutput(logits=logits[:, -decoder.get("decoder_input_ids", input_ids).shape[1] :])

    def generate(self, **inputs: Any) -> Any:
        return self.adapted.generate(**inputs)


def virtual_tokens(folder: Path) -> int:
    """The positions that a learned prompt takes up."""
    return json.loads((folder / "adapter_config.json").read_bytes()).get("num_virtual_tokens") or 0
